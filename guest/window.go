package guest

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	windowBytes  = 1 << 20
	windowFrames = 1024
)

// window holds a command's latest output. Output that the worker has not taken
// is never dropped: the command waits. Output that it has taken stays until the
// room is needed, so that a restarted worker can ask for it again.
type window struct {
	// adding keeps the frames of one add together.
	adding  sync.Mutex
	mu      sync.Mutex
	changed sync.Cond
	frames  []wire.Frame
	// The offsets of the first byte held, the first not yet taken, and the next to come.
	start, taken, end int64
	outcome           *wire.Outcome
	discard           bool
}

func newWindow() *window {
	w := &window{}
	w.changed.L = &w.mu
	return w
}

func (w *window) add(kind wire.FrameKind, data []byte) {
	w.adding.Lock()
	defer w.adding.Unlock()
	for piece := range slices.Chunk(data, wire.MaxFrame) {
		w.addFrame(kind, piece)
	}
}

func (w *window) addFrame(kind wire.FrameKind, data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.discard && (w.end-w.start >= windowBytes || len(w.frames) >= windowFrames) {
		if next := w.start + w.frames[0].Span(); next <= w.taken {
			w.frames[0] = wire.Frame{}
			w.frames, w.start = w.frames[1:], next
		} else {
			w.changed.Wait()
		}
	}
	if w.discard {
		return
	}
	w.frames = append(w.frames, wire.Frame{Kind: kind, Payload: bytes.Clone(data)})
	w.end += int64(len(data))
	w.changed.Broadcast()
}

func (w *window) finish(exit wire.Exit) {
	w.update(func() { w.outcome = &wire.Outcome{Exit: &exit} })
}

// abandon lets a command go on when nobody will read its output.
func (w *window) abandon() {
	w.update(func() { w.discard = true })
}

func (w *window) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.changed.Broadcast()
}

// stream sends the output from offset on, then the outcome.
func (w *window) stream(ctx context.Context, offset int64, send func(wire.Frame) error) error {
	defer context.AfterFunc(ctx, func() { w.update(func() {}) })()
	for {
		frame, err := w.next(ctx, offset)
		if err != nil {
			return err
		}
		if err := send(frame); err != nil || frame.Kind == wire.FrameEnd {
			return err
		}
		offset += frame.Span()
	}
}

func (w *window) next(ctx context.Context, offset int64) (wire.Frame, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taken = max(w.taken, offset)
	w.changed.Broadcast()
	for offset >= w.end {
		if w.outcome != nil {
			return wire.JSONFrame(wire.FrameEnd, *w.outcome), nil
		}
		if ctx.Err() != nil {
			return wire.Frame{}, ctx.Err()
		}
		w.changed.Wait()
	}
	if offset < w.start {
		return wire.GapFrame(w.start - offset), nil
	}
	// The reader is usually near the end.
	i, position := len(w.frames), w.end
	for position > offset {
		i--
		position -= w.frames[i].Span()
	}
	return w.frames[i].Skip(offset - position), nil
}
