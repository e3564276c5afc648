package process

import (
	"crypto/sha256"
	"encoding/json"
	"hash"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// A terminal's events become a record after this long, or at this size.
const (
	castDelay = time.Second
	castBytes = 32 << 10
)

// witness takes the digests of a command's output, and records a terminal's.
type witness struct {
	process *process
	// hashes is nil once any of the output has been missed.
	hashes map[wire.FrameKind]hash.Hash

	mu sync.Mutex
	// events are lines of asciicast, and split the start of a character that is not whole yet.
	events, split []byte
}

func (p *process) newWitness() *witness {
	w := &witness{process: p}
	if p.log.end() == 0 {
		w.hashes = map[wire.FrameKind]hash.Hash{wire.FrameStdout: sha256.New(), wire.FrameStderr: sha256.New()}
	}
	return w
}

func (w *witness) see(frame wire.Frame) {
	if frame.Kind == wire.FrameGap {
		w.hashes = nil
		return
	}
	if hash := w.hashes[frame.Kind]; hash != nil {
		hash.Write(frame.Payload)
	}
	if !w.process.TTY {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.events) == 0 {
		time.AfterFunc(castDelay, w.flush)
	}
	output := append(w.split, frame.Payload...)
	whole := text.WholeRunes(output)
	w.split = output[len(whole):]
	event, _ := json.Marshal([]any{time.Since(w.process.Started).Round(time.Microsecond).Seconds(), "o", string(whole)})
	if w.events = append(append(w.events, event...), '\n'); len(w.events) >= castBytes {
		w.flushLocked()
	}
}

func (w *witness) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushLocked()
}

func (w *witness) flushLocked() {
	if len(w.events) > 0 {
		record := wire.NewRecord(wire.RecordTerminal, wire.SourceGuest, wire.Succeeded, wire.TerminalOutput{ProcessID: w.process.id})
		record.Content, w.events = w.events, nil
		w.process.table.Record(record)
	}
}

// finish completes a result.
func (w *witness) finish(result *wire.Result) {
	w.flush()
	if w.hashes != nil {
		result.StdoutSHA256, result.StderrSHA256 = w.hashes[wire.FrameStdout].Sum(nil), w.hashes[wire.FrameStderr].Sum(nil)
	}
}
