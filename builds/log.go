package builds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	maxLog = 4 << 20
	// beatTime is how often a quiet build says that it is alive, and learns that it has been cancelled.
	beatTime = time.Second
)

// buildLog is a piece of a build's log, sealed with the tenant's key.
type buildLog struct {
	store.Owned
	BuildID string `gorm:"primaryKey"`
	Number  int64  `gorm:"primaryKey"`
	Sealed  []byte
}

func (l buildLog) label() string { return fmt.Sprint(l.BuildID, "/", l.Number) }

// log gathers text until it is flushed.
type log struct {
	mu      sync.Mutex
	pending []byte
	// output counts the bytes that steps have written, and pieces those that have been stored.
	output int
	pieces int64
}

func (l *log) say(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = fmt.Appendf(l.pending, format+"\n", args...)
}

func (l *log) addOutput(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.output <= maxLog {
		if l.output += len(data); l.output > maxLog {
			data = fmt.Appendf(nil, "\nOutput past %d MiB is left out.\n", maxLog>>20)
		}
		l.pending = append(l.pending, data...)
	}
}

// take leaves a rune that is split for the next piece.
func (l *log) take() (piece []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	piece = text.WholeRunes(l.pending)
	l.pending = slices.Clone(l.pending[len(piece):])
	return piece
}

func (j *job) storeLog(tx *store.Tx, piece []byte) error {
	key, err := j.service.Tenants.Key(tx)
	if len(piece) == 0 || err != nil {
		return err
	}
	j.log.pieces++
	row := buildLog{BuildID: j.id, Number: j.log.pieces}
	row.Sealed = key.Seal(row.label(), piece)
	return store.Insert(tx, &row)
}

// report stores the log until ctx ends. It fails once the build has been cancelled, or its owner may no longer build.
func (j *job) report(ctx context.Context) error {
	for last := time.Now(); ctx.Err() == nil; time.Sleep(pollTime) {
		piece := j.log.take()
		if len(piece) == 0 && time.Since(last) < beatTime {
			continue
		}
		last = time.Now()
		if err := j.service.DB.Update(context.WithoutCancel(ctx), j.caller.Scope(), func(tx *store.Tx) error {
			return cmp.Or(j.requireWanted(tx), j.storeLog(tx, piece))
		}); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) requireWanted(tx *store.Tx) error {
	running, err := store.Change[build](tx, store.Set{"seen_at": store.Now()}, store.ByID(j.id), isRunning)
	if running == 0 {
		return cmp.Or(err, errors.New("it was cancelled"))
	}
	_, err = tenants.RequireStill(tx, *j.caller.Actor(), sdk.ActionTemplatesWrite)
	return err
}

// LogPage is a build, and its log from some piece on.
type LogPage struct {
	*sdk.Build
	Text string
	// Last is the piece to read on after. Complete is set if none will follow it.
	Last     int64
	Complete bool
}

// ReadLog returns what has been logged after a piece, or with 0 from the start.
func (s *Service) ReadLog(ctx context.Context, caller *tenants.Caller, id string, after int64) (*LogPage, error) {
	const piecesAtOnce = 500
	if err := caller.Require(sdk.ActionCommandsRead); err != nil {
		return nil, err
	}
	return tenants.Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*LogPage, error) {
		// The build is read first, so the log of one that has finished is whole.
		shown, errBuild := store.Show(store.Find[build](tx, "build", id))
		key, errKey := s.Tenants.Key(tx)
		if err := cmp.Or(errBuild, errKey); err != nil {
			return nil, err
		}
		pieces, err := store.List[buildLog](tx, store.Where("build_id = ? AND number > ?", id, after), store.OrderBy("number"), store.Limit(piecesAtOnce))
		page := &LogPage{Build: shown, Last: after, Complete: shown.State != sdk.BuildRunning && len(pieces) < piecesAtOnce}
		var all []byte
		for _, piece := range pieces {
			opened, failed := key.Open(piece.label(), piece.Sealed)
			all, page.Last, err = append(all, opened...), piece.Number, cmp.Or(err, failed)
		}
		page.Text = strings.ToValidUTF8(string(all), "\ufffd")
		return page, err
	})
}

// AwaitLog is ReadLog that waits until there is more, or the build has finished.
func (s *Service) AwaitLog(ctx context.Context, caller *tenants.Caller, id string, after int64) (*LogPage, error) {
	for ; ctx.Err() == nil; time.Sleep(pollTime) {
		if page, err := s.ReadLog(ctx, caller, id, after); err != nil || page.Complete || page.Text != "" {
			return page, err
		}
	}
	return nil, context.Cause(ctx)
}
