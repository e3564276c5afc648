package sessions

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// workerRecords are the only records that a worker can make, with their sources.
// So none can speak for the control plane.
var workerRecords = map[string][]string{
	wire.SourceKernel:  {wire.RecordExec, wire.RecordConnect, wire.RecordPrivilege, wire.RecordSyscall, wire.RecordGap},
	wire.SourceGateway: {wire.RecordLookup, wire.RecordRequest, wire.RecordDial, wire.RecordSecret, wire.RecordResult, wire.RecordCut, wire.RecordPrompt, wire.RecordReply},
	wire.SourceGuest:   {wire.RecordTerminal, wire.RecordGap},
}

// assigned returns the session that a worker speaks of, or nil if it is not that
// worker's. The tenant comes from the assignment, never from the worker.
func (s *Service) assigned(ctx context.Context, workerID string, ref wire.Ref) (*session, error) {
	return store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*session, error) {
		return store.Maybe[session](tx, store.ByID(ref.SessionID), scheduler.OnWorker(workerID), store.Where("epoch = ?", ref.Epoch))
	})
}

// lateness is how long after a session's end a worker that was cut off is still believed about it.
const lateness = 7 * 24 * time.Hour

// TakeReport stores a worker's records and a command's result, each once however often it comes.
func (s *Service) TakeReport(ctx context.Context, workerID string, report wire.Report) error {
	row, err := s.assigned(ctx, workerID, report.Seen.Ref)
	if row == nil || row.LastReportIn || (row.Sealed && time.Since(*row.EndedAt) > lateness) {
		return err
	}
	// If the session has ended, its last records come before the record of that.
	if report.Seen.End == nil {
		if row, err = s.observe(ctx, row, report.Seen); err != nil || row.ref() != report.Seen.Ref {
			return err
		}
	}
	contents, err := s.stageContents(ctx, row, report)
	for _, content := range contents {
		defer s.Evidence.Discard(ctx, row.TenantID, content)
	}
	if err != nil {
		return err
	}
	fresh := row.shipment(row.Shipped, report.Records, contents)
	err = s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		// First, because it may take the tenant's lock.
		fits := s.fitStored(tx, row, int64(len(cmp.Or(report.Result, &wire.Result{}).Frames)))
		if fits != nil && !sdk.HasCode(fits, sdk.CodeQuotaExceeded) {
			return fits
		}
		if err := s.takeShipment(tx, row, fresh); err != nil || report.Result == nil {
			return err
		}
		return s.finishProcess(tx, row, *report.Result, contents[len(contents)-1], fits == nil)
	})
	if err != nil || report.Seen.End == nil {
		return err
	}
	if row, err = s.observe(ctx, row, report.Seen); err != nil || !report.Last {
		return err
	}
	// A worker that lost the sandbox may have lost the end of its spool too.
	_, err = s.change(ctx, row, func(tx *store.Tx, row *session) error {
		if row.ref() != report.Seen.Ref {
			return nil
		}
		row.LastReportIn = true
		return cmp.Or(store.Write(tx, row, "last_report_in"), s.seal(tx, row, report.Seen.End.Reason != wire.EndWorkerLost))
	})
	return err
}

// stageContents returns each record's content, and last the result's.
func (s *Service) stageContents(ctx context.Context, row *session, report wire.Report) (contents []*evidence.Staged, err error) {
	stage := func(content []byte) {
		staged, failed := s.Evidence.Stage(ctx, row.TenantID, content)
		contents, err = append(contents, staged), cmp.Or(err, failed)
	}
	for _, record := range report.Records {
		stage(record.Content)
	}
	if report.Result != nil {
		stage(outputOf(report.Result.Frames))
	}
	return contents, err
}

// shipment is the records of a report that follow the one numbered after.
type shipment struct {
	evidence.Batch
	after, last int64
}

func (s *session) shipment(after int64, records []wire.Record, contents []*evidence.Staged) shipment {
	var drafts []evidence.Draft
	last := after
	for i, record := range records {
		if record.Sequence <= last {
			continue
		}
		if missing := record.Sequence - last - 1; missing > 0 {
			drafts = append(drafts, s.gap(missing, wire.GapUnreadable, "records that were damaged on the worker"))
		}
		last, drafts = record.Sequence, append(drafts, s.fromWorker(record, contents[i]))
	}
	return shipment{evidence.Prepare(drafts...), after, last}
}

// takeShipment fails if the same records have arrived meanwhile by another way. The worker then sends them again.
func (s *Service) takeShipment(tx *store.Tx, row *session, fresh shipment) error {
	if fresh.last == fresh.after {
		return nil
	}
	taken, err := store.Change[session](tx, store.Set{"shipped": fresh.last}, store.ByID(row.ID), store.Where("shipped = ? AND epoch = ?", fresh.after, row.Epoch))
	if taken == 0 {
		return cmp.Or(err, error(wire.Errorf(wire.CodeUnavailable, "another report was taken meanwhile")))
	}
	return s.Evidence.Write(tx, fresh.Batch)
}

func (s *session) fromWorker(record wire.Record, content *evidence.Staged) evidence.Draft {
	searchable := record.Outcome + record.Destination + record.Secret + record.Policy
	if !slices.Contains(workerRecords[record.Source], record.Type) || len(searchable) > 2048 || tenants.CheckLine("", searchable) != nil {
		return s.gap(1, wire.GapUnreadable, "a record that a worker may not make")
	}
	return evidence.Draft{Record: sdk.Record{
		Time: store.Time(record.Time), Type: record.Type, Source: record.Source, Outcome: record.Outcome,
		SessionID: s.ID, TaskID: s.TaskID, Customer: s.Customer, Drill: s.isDrill(),
		Destination: record.Destination, Secret: record.Secret, Policy: record.Policy, Count: record.Count, Detail: record.Detail,
	}}.With(content)
}

func (s *session) gap(count int64, cause, what string) evidence.Draft {
	draft := s.draft(wire.RecordGap, sdk.OutcomeFailed, wire.Gap{Cause: cause, What: what})
	draft.Count = count
	return draft
}

// seal closes the account of an ended session, whose row is locked.
func (s *Service) seal(tx *store.Tx, row *session, complete bool) error {
	if row.Sealed || row.live() {
		return nil
	}
	var last []evidence.Draft
	if !complete && row.StartedAt != nil {
		last = append(last, row.gap(0, wire.GapWorkerLost, "whatever the worker had not shipped"))
	}
	row.Sealed = true
	return cmp.Or(store.Write(tx, row, "sealed"), s.Evidence.Append(tx, append(last, row.draft(sdk.RecordSessionSeal, sdk.OutcomeSucceeded, nil))...))
}

// sealAbandoned seals the sessions whose worker never sent its last report.
func (s *Service) sealAbandoned(ctx context.Context) error {
	rows, err := s.listRows(ctx, store.Platform, store.Limit(1000), store.Where(
		"NOT sealed AND ended_at < ? AND id NOT IN (SELECT session_id FROM reservations)", store.Now().Add(-s.Scheduler.Lease)))
	for i := range rows {
		_, failed := s.change(ctx, &rows[i], func(tx *store.Tx, row *session) error { return s.seal(tx, row, false) })
		err = errors.Join(err, failed)
	}
	return err
}

// envelope is the record of all that a session runs under.
func (s *session) envelope(runtime wire.Runtime) evidence.Draft {
	_, shown := s.View()
	draft := s.draft(sdk.RecordSessionStart, sdk.OutcomeSucceeded, sdk.Envelope{
		Template: s.Template, Image: runtime.Image, GVisor: runtime.GVisor, Bulkhead: version.Version, WorkerBulkhead: runtime.Bulkhead,
		RuntimeFlags: runtime.Flags, CPUs: shown.CPUs, MemoryMiB: shown.MemoryMiB, DiskMiB: shown.DiskMiB, Processes: shown.Processes,
		OutputMiB: shown.OutputMiB, TimeoutSeconds: s.TimeoutSeconds, Sandbox: s.Sandbox, WorkerID: s.WorkerID,
		Policy: s.policyLabel(), Tier: s.Tier, AuditMode: s.AuditMode, Credentials: s.secretNames(), WarmSandbox: runtime.Warm,
	})
	draft.Image, draft.Policy = runtime.Image, s.policyLabel()
	return draft
}
