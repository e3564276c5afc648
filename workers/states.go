package workers

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
)

// lingering is how long a checkpoint waits on the worker for the forks that it was taken for.
const lingering = 10 * time.Second

// states are the checkpoints on the worker's disk. They are in the clear, so each stays only
// while it is on its way. Sessions that start from one snapshot at once share one copy.
type states struct {
	root string

	mu         sync.Mutex
	bySnapshot map[string]*state
}

type state struct {
	states *states
	dir    string
	// snapshotID and holds are guarded by the states' lock.
	snapshotID string
	holds      int
	// turn is held while a part is fetched, and guards whole.
	turn  chan struct{}
	whole map[string]bool
}

func (all *states) fresh() *state {
	return &state{states: all, dir: filepath.Join(all.root, ids.New("sta")), holds: 1, turn: make(chan struct{}, 1), whole: map[string]bool{}}
}

func (all *states) keep(s *state, snapshotID string, parts []string) {
	for _, part := range parts {
		s.whole[part] = true
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.bySnapshot[snapshotID], s.snapshotID, s.holds = s, snapshotID, s.holds+1
	time.AfterFunc(lingering, s.release)
}

func (all *states) of(snapshotID string) *state {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.bySnapshot[snapshotID]
	if s != nil {
		s.holds++
		return s
	}
	s = all.fresh()
	all.bySnapshot[snapshotID], s.snapshotID = s, snapshotID
	return s
}

func (s *state) release() {
	s.states.mu.Lock()
	defer s.states.mu.Unlock()
	if s.holds--; s.holds == 0 {
		delete(s.states.bySnapshot, s.snapshotID)
		go os.RemoveAll(s.dir) // the next start removes what is left
	}
}

// part returns a part's directory, which it first has fetch fill if it is not there.
func (s *state) part(ctx context.Context, name string, fetch func(dir string) error) (string, error) {
	dir := filepath.Join(s.dir, name)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	if !s.whole[name] {
		if err := fetch(dir); err != nil {
			_ = os.RemoveAll(dir)
			return "", err
		}
		s.whole[name] = true
	}
	return dir, nil
}
