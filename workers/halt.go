package workers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
	"github.com/bulkhead-sandbox/bulkhead/workers/warm"
)

// A halt is a file, so that it needs no server and outlasts a restart. The worker
// removes it once the server's own latch has taken its place.
func haltPath(layout host.Layout) string { return filepath.Join(layout.Data, "halt.json") }

// haltGrace is how long a worker has to freeze its sandboxes before Halt does.
const haltGrace = 3 * time.Second

// Halt stops every sandbox of the worker with that layout, even if the worker is
// stuck or dead. It returns their sessions once the kernel says that they are frozen.
func Halt(ctx context.Context, layout host.Layout, by, reason string) (frozen []string, _ error) {
	cgroups, errCgroups := host.DetectCgroups()
	order, _ := json.Marshal(wire.Halt{ID: ids.New("kip"), By: by, Reason: reason, Time: time.Now()})
	// A full disk must not keep the sandboxes running.
	err := renameio.WriteFile(haltPath(layout), order, 0o600, renameio.WithTempDir(layout.Data))
	sandboxes := cgroups.Group("/" + layout.Name).Children
	running := func(c host.Cgroup) bool { return c.Populated() && !c.Frozen() }
	for deadline := time.Now().Add(haltGrace); err == nil && time.Now().Before(deadline) && slices.ContainsFunc(sandboxes(), running); {
		time.Sleep(10 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for _, sandbox := range sandboxes() {
		if !sandbox.Populated() {
			continue
		} else if failed := sandbox.SetFrozen(ctx, true); failed == nil {
			frozen = append(frozen, filepath.Base(sandbox.Path))
		} else if !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	return sessionsIn(layout, frozen), errors.Join(errCgroups, err)
}

func (w *worker) watchHalt(context.Context) error {
	w.halting.Lock()
	defer w.halting.Unlock()
	saved, err := os.ReadFile(haltPath(w.Layout))
	if errors.Is(err, fs.ErrNotExist) || w.halted.Load() != nil {
		return nil
	}
	var order wire.Halt
	if err != nil || json.Unmarshal(saved, &order) != nil || !ids.Valid(order.ID) {
		order = wire.Halt{ID: ids.New("kip"), Reason: fmt.Sprint("the order could not be read: ", cmp.Or(err, errors.New("it is malformed"))), Time: time.Now()}
	}
	w.halted.Store(&order)
	enforceHalts(w.allSessions())
	w.warm.ForgetAll() // now, since the order may be handed over before the pool next looks
	w.Log.Warn("halted from this host", "by", order.By, "reason", order.Reason)
	w.requestSync()
	return nil
}

func (w *worker) handOverHalt(order *wire.Halt) {
	w.halting.Lock()
	defer w.halting.Unlock()
	if err := os.Remove(haltPath(w.Layout)); err == nil || errors.Is(err, fs.ErrNotExist) {
		w.halted.CompareAndSwap(order, nil)
		enforceHalts(w.allSessions())
		w.requestSync()
	}
}

// sessionsIn leaves out the warm sandboxes that no session has claimed.
func sessionsIn(layout host.Layout, sandboxIDs []string) (sessionIDs []string) {
	dirs, _ := filepath.Glob(filepath.Join(sessionsDir(layout), "*"))
	for _, dir := range dirs {
		if record, err := readRecord(dir); err == nil && slices.Contains(sandboxIDs, record.Warm) {
			sessionIDs = append(sessionIDs, record.Ref.SessionID)
		}
	}
	return append(sessionIDs, slices.DeleteFunc(sandboxIDs, warm.IsID)...)
}
