package scheduler

import (
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// maxNearWarm bounds the workers that one placement prefers.
const maxNearWarm = 32

// Warmth is where warm sandboxes were, when the workers that call this server last said.
// It only guides placement, so it is not stored, and other servers do without it.
type Warmth struct {
	mu      sync.Mutex
	byShape map[string]map[string]int
	// byWorker undoes a worker's part of byShape.
	byWorker map[string]heard
}

type heard struct {
	warm   []wire.Warm
	expiry *time.Timer
}

// Hear replaces what is known of a worker, and forgets it again after lasting.
func (w *Warmth) Hear(workerID string, warm []wire.Warm, lasting time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byWorker == nil {
		w.byShape, w.byWorker = map[string]map[string]int{}, map[string]heard{}
	}
	if before, known := w.byWorker[workerID]; known {
		before.expiry.Stop()
		delete(w.byWorker, workerID)
		for _, kept := range before.warm {
			if delete(w.byShape[kept.Shape], workerID); len(w.byShape[kept.Shape]) == 0 {
				delete(w.byShape, kept.Shape)
			}
		}
	}
	for _, kept := range warm {
		if w.byShape[kept.Shape] == nil {
			w.byShape[kept.Shape] = map[string]int{}
		}
		w.byShape[kept.Shape][workerID] = kept.Ready
	}
	if len(warm) > 0 {
		w.byWorker[workerID] = heard{warm, time.AfterFunc(lasting, func() { w.Hear(workerID, nil, 0) })}
	}
}

// Holders returns workers that should still have a sandbox of a shape.
func (w *Warmth) Holders(shape string) (workerIDs []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for workerID, ready := range w.byShape[shape] {
		if ready > 0 {
			if workerIDs = append(workerIDs, workerID); len(workerIDs) == maxNearWarm {
				break
			}
		}
	}
	return workerIDs
}

// Take counts one as claimed, so that a burst does not pile up on a worker whose pool it has drained.
func (w *Warmth) Take(shape, workerID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byShape[shape][workerID] > 0 {
		w.byShape[shape][workerID]--
	}
}
