package spool

import (
	"bytes"
	"encoding/json"
	"os"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Batch is the oldest records that the server does not have.
type Batch struct {
	Records []wire.Record
	// More says that others wait behind them.
	More  bool
	bytes int64
}

// Next returns the same records again, and perhaps more, until Taken is called.
func (s *Spool) Next() (Batch, error) {
	s.mu.Lock()
	if s.waiting < Budget {
		s.writeGapsLocked()
	}
	// The last segment stays, since it holds the sequence number.
	for len(s.segments) > 1 && s.taken == s.segments[0].bytes {
		_ = os.Remove(s.path(s.segments[0].first))
		s.segments, s.taken = s.segments[1:], 0
	}
	if s.waiting == 0 {
		s.mu.Unlock()
		return Batch{}, nil
	}
	oldest, from := s.segments[0], s.taken
	batch := Batch{bytes: oldest.bytes - from, More: len(s.segments) > 1}
	s.mu.Unlock()

	file, err := os.Open(s.path(oldest.first))
	if err != nil {
		return Batch{}, err
	}
	defer file.Close()
	lines := make([]byte, batch.bytes)
	if _, err := file.ReadAt(lines, from); err != nil {
		return Batch{}, err
	}
	for line := range bytes.Lines(lines) {
		// The server notices a line that a power cut has damaged by its missing number.
		if record := (wire.Record{}); json.Unmarshal(line, &record) == nil {
			batch.Records = append(batch.Records, record)
		}
	}
	return batch, nil
}

// Taken notes that the server has a batch.
func (s *Spool) Taken(batch Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken, s.waiting = s.taken+batch.bytes, s.waiting-batch.bytes
}
