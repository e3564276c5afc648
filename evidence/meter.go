package evidence

import (
	"crypto/sha256"
	"hash"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// Meter takes the digest and size of what is written to it. A transport may
// still be writing when the result is asked for.
type Meter struct {
	mu    sync.Mutex
	hash  hash.Hash
	size  int64
	limit int64
	kept  []byte
}

// NewMeter returns a meter that also keeps the bytes, if they come to no more than limit.
func NewMeter(limit int64) *Meter { return &Meter{hash: sha256.New(), limit: limit} }

func (m *Meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.size += int64(len(p)); m.size <= m.limit {
		m.kept = append(m.kept, p...)
	} else {
		m.kept = nil
	}
	return m.hash.Write(p)
}

// Result describes all that was written so far.
func (m *Meter) Result() (_ sdk.Content, kept []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sdk.Content{Digest: Digest(m.hash.Sum(nil)), Size: m.size}, m.kept
}
