package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	million = 1_000_000
	// Records come from this many sessions at once, in reports of this size.
	sessionsAtOnce = 100
	reportSize     = 100
)

// ledger is a log of its own on SQLite, as the server opens one.
type ledger struct {
	*evidence.Log
	path, tenant string
}

func newLedger(ctx context.Context, dir, name string) (l ledger, err error) {
	l.path, l.tenant = filepath.Join(dir, name), ids.New("ten")
	db, err := store.Open(ctx, l.path)
	key := seal.NewKey()
	l.Log = evidence.New(evidence.Config{
		DB: db, Log: slog.Default(), Dir: dir, Retention: time.Hour, Key: func(*store.Tx) (seal.Key, error) { return key, nil },
	})
	return l, cmp.Or(err, l.sql(ctx, "INSERT INTO tenants VALUES (?1, ?1, 'active', '{}', NULL, CURRENT_TIMESTAMP)", l.tenant))
}

func (l ledger) sql(ctx context.Context, statement string, args ...any) error {
	db, err := sql.Open("sqlite", "file:"+l.path+"?_pragma=cache_size(-1000000)&_pragma=synchronous(OFF)")
	if err == nil {
		_, err = db.ExecContext(ctx, statement, args...)
		err = errors.Join(err, db.Close())
	}
	return err
}

// fill appends the records of programs' starts, and returns once all are in the tree.
func (l ledger) fill(ctx context.Context, records int, sessions []sdk.Session) error {
	running, stop := context.WithCancel(ctx)
	var sequencer sync.WaitGroup
	defer sequencer.Wait()
	defer stop()
	sequencer.Go(func() { l.Run(running) })
	var writers errgroup.Group
	for _, session := range sessions {
		writers.Go(func() (err error) {
			for report := 0; report < records/reportSize/sessionsAtOnce && err == nil; report++ {
				err = l.Record(ctx, l.tenant, execs(session.ID, session.TaskID)...)
			}
			return err
		})
	}
	err := writers.Wait()
	return cmp.Or(err, l.Flush(ctx, l.tenant))
}

func madeUpSessions(count int) []sdk.Session {
	sessions := make([]sdk.Session, count)
	for i := range sessions {
		sessions[i].ID, sessions[i].TaskID = ids.New("ses"), ids.New("tsk")
	}
	return sessions
}

func execs(sessionID, taskID string) []evidence.Draft {
	drafts := make([]evidence.Draft, reportSize)
	for i := range drafts {
		drafts[i] = evidence.NewDraft(wire.RecordExec, sdk.OutcomeSucceeded, wire.Exec{
			Process: wire.Process{PID: int32(i), PPID: 1, UID: 1000, EUID: 1000, GID: 1000, EGID: 1000, Program: "/usr/bin/cc"},
			Argv:    []string{"cc", "-O2", "-c", "src/file" + strconv.Itoa(i) + ".c"}, Cwd: "/home/user/project",
		})
		drafts[i].Source, drafts[i].SessionID, drafts[i].TaskID = sdk.SourceKernel, sessionID, taskID
	}
	return drafts
}

func measureEvidence(ctx context.Context, results *report, dev *devproc.Dev) error {
	small, errSmall := newLedger(ctx, dev.Dir, "small.db")
	large, errLarge := newLedger(ctx, dev.Dir, "large.db")
	if err := errors.Join(errSmall, errLarge); err != nil {
		return err
	}
	defer small.DB.Close()
	defer large.DB.Close()
	sessions, began := madeUpSessions(sessionsAtOnce), time.Now()
	errLarge = large.fill(ctx, million, sessions)
	results.expectAtLeast("appends_per_second", million/time.Since(began).Seconds(), 20_000)
	errSmall = small.fill(ctx, 10_000, sessions)
	if err := cmp.Or(errSmall, errLarge, large.measureVerify(ctx, results, dev.Program), large.pad(ctx)); err != nil {
		return err
	}
	ours, bare, err := alternate(500, large.page(ctx, sessions[0].ID), small.page(ctx, sessions[0].ID))
	results.expect("events_page", results.compare("events_page", "ms", ours, bare), 2)
	return err
}

func (l ledger) measureVerify(ctx context.Context, results *report, program string) error {
	keys, errKeys := l.ListKeys(ctx, l.tenant, store.Paging{Limit: 1})
	export, errExport := l.Export(ctx, l.tenant, sdk.ExportScope{})
	file, errFile := os.Create(l.path + ".tar")
	if err := cmp.Or(errKeys, errExport, errFile); err != nil {
		return err
	}
	defer export.Close()
	if err := cmp.Or(export.Write(file), file.Close()); err != nil {
		return err
	}
	verify := exec.CommandContext(ctx, program, "evidence", "verify", "--key", keys.Items[0].Verifier, file.Name())
	verify.Stderr = os.Stderr
	began := time.Now()
	if err := verify.Start(); err != nil {
		return err
	}
	// Not getrusage, whose peak for a child starts at its parent's. The file is gone, or has no peak, once the child has exited.
	var peakKiB float64
	for ; ; time.Sleep(5 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", verify.Process.Pid))
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(rest, &peakKiB); err != nil {
			break
		}
	}
	err := verify.Wait()
	results.expect("verify_seconds", time.Since(began).Seconds(), 10)
	results.expect("verify_mib", peakKiB/1024, 100)
	return err
}

// pad copies the rows nine times over, under other sessions and without their text.
// That gives every index the depth of ten million records, in a tenth of the disk.
func (l ledger) pad(ctx context.Context) (err error) {
	for round := 1; round < 10 && err == nil; round++ {
		err = l.sql(ctx, `INSERT INTO records SELECT tenant_id, position - ?1 * ?2, logged, happened, type, source, outcome,
			session_id || ?1, task_id || ?1, '', '', '', '', '', x'00', NULL, NULL FROM records WHERE tenant_id = ?3 AND position >= 0`, round, million, l.tenant)
	}
	return err
}

func (l ledger) page(ctx context.Context, sessionID string) func() error {
	return func() error {
		found, err := l.Search(ctx, l.tenant, evidence.Query{RecordFilter: sdk.RecordFilter{SessionID: sessionID}, Limit: 100})
		if err == nil && len(found.Records) != 100 {
			err = fmt.Errorf("a page has %d records", len(found.Records))
		}
		return err
	}
}
