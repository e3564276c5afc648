package assurance

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// keptRuns is for each policy's name. The evidence keeps the digest of every report.
const keptRuns = 200

type run struct {
	store.Owned
	ID                                          string `gorm:"primaryKey"`
	Policy, PolicyDigest, ClaimDigest, Template string
	// Conclusive is set if it finished with all of its probes, outside the development tier.
	Conclusive bool
	IsOpen     bool
	// Summary has no probes.
	Summary sdk.Run     `gorm:"serializer:json"`
	Probes  []sdk.Probe `gorm:"serializer:json"`
	// Statement holds the whole report, once it is signed.
	Statement []byte
	// SeenAt is its runner's last sign of life.
	SeenAt time.Time
}

var (
	isOpen = store.Where("is_open")
	brief  = store.Without("probes, statement")
)

// View implements store.Listed.
func (r run) View() (string, sdk.Run) { return r.ID, r.Summary }

// Start returns a run that goes on by itself.
func (s *Service) Start(ctx context.Context, caller *tenants.Caller, request sdk.RunRequest, idempotencyKey string) (*sdk.Run, error) {
	if err := caller.Require(sdk.ActionAssuranceRun); err != nil {
		return nil, err
	}
	actor, err := s.Tenants.ActFor(ctx, caller.TenantID, caller.ID, ids.New("run"))
	if err != nil {
		return nil, err
	}
	return s.start(ctx, actor, caller, request, caller.Attempt(idempotencyKey))
}

func (s *Service) start(ctx context.Context, actor, starter *tenants.Caller, request sdk.RunRequest, attempt store.Attempt) (*sdk.Run, error) {
	b, err := store.View(ctx, s.db, actor.Scope(), func(tx *store.Tx) (*subject, error) { return s.resolve(tx, request, actor.Name) })
	if err != nil {
		return nil, err
	}
	r := &runner{Service: s, subject: b, suite: &probes.Suite{Services: s.Services, Subject: b.Subject, Caller: actor}}
	if r.chosen, r.inapplicable, err = probes.Select(b.Subject, request.Only); err != nil {
		return nil, err
	}
	id := actor.RunID()
	r.row = &run{
		ID: id, Policy: b.envelope.Policy, PolicyDigest: b.envelope.PolicyDigest, ClaimDigest: b.claim.Digest, Template: b.envelope.Template, IsOpen: true, SeenAt: store.Now(),
		Summary: sdk.Run{
			ID: id, State: sdk.RunRunning, URL: s.Tenants.URL + "/console/" + actor.TenantID + "/assurance/runs/" + id, Claim: b.claim, Envelope: b.envelope,
			Only: request.Only, Total: len(r.chosen), Counts: report.Count(nil), StartedBy: *starter.Actor(), Scheduled: starter == actor, StartedAt: store.Now(),
		},
	}
	started, err := store.Commit(ctx, s.db, actor.Scope(), func(tx *store.Tx) (*run, error) {
		if err := tenants.LockActive(tx); err != nil {
			return nil, err
		}
		return store.Once(tx, attempt, id, request, func() (*run, error) { return r.row, r.insert(tx, starter) })
	})
	shown, err := store.Show(started, err)
	if err == nil && started == r.row {
		s.runners.Go(r.run)
	}
	return shown, err
}

func (r *runner) insert(tx *store.Tx, starter *tenants.Caller) error {
	if other, err := store.Maybe[run](tx, isOpen, brief); other != nil || err != nil {
		return cmp.Or(err, error(problem.New(sdk.CodeConflict, "the run %s is under way; wait for it, or cancel it", cmp.Or(other, &run{}).ID)))
	}
	// Partial runs are counted apart, so that they push out no report that a gate rests on.
	var err error
	for _, conclusive := range []bool{true, false} {
		alike := store.Where("policy = ? AND conclusive = ?", r.row.Policy, conclusive)
		kept, errKept := store.Aggregate[run, []string](tx, "id", alike, store.OrderBy("id DESC"), store.Limit(keptRuns))
		if err = cmp.Or(err, errKept); len(kept) == keptRuns && err == nil {
			_, err = store.Delete[run](tx, alike, store.Where("id < ?", kept[keptRuns-1]))
		}
	}
	_, errSave := tenants.SaveForDrill(tx, starter, r.Policy)
	deed := starter.Deed("assurance.start", map[string]any{"id": r.row.ID, "claim": r.claim, "envelope": r.envelope, "only": r.row.Summary.Only})
	deed.Drill = false
	return cmp.Or(err, errSave, store.Insert(tx, r.row), r.Tenants.Evidence.Append(tx, deed))
}

func (s *Service) findRun(ctx context.Context, caller *tenants.Caller, id string) (*run, error) {
	return read(ctx, s, caller, func(tx *store.Tx) (*run, error) { return store.Find[run](tx, "run", id) })
}

// Get returns a run with its probes so far. Once it has finished, that is what was signed.
func (s *Service) Get(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Run, error) {
	row, err := s.findRun(ctx, caller, id)
	if err != nil {
		return nil, err
	} else if len(row.Statement) > 0 {
		return report.Unverified(row.Statement)
	}
	row.Summary.Probes = row.Probes
	return &row.Summary, nil
}

// List returns a page of runs, of one stored policy if it is named.
func (s *Service) List(ctx context.Context, caller *tenants.Caller, policyName string, paging store.Paging) (*sdk.Page[sdk.Run], error) {
	return read(ctx, s, caller, func(tx *store.Tx) (*sdk.Page[sdk.Run], error) {
		if err := tenants.CheckLine("policy", policyName); err != nil {
			return nil, err
		}
		return store.Page[run](tx, paging, brief, store.If(policyName != "", store.Where("policy = ?", policyName)))
	})
}

// Cancel has a run's runner give it up, which that does within a second or two.
func (s *Service) Cancel(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Run, error) {
	if err := caller.Require(sdk.ActionAssuranceRun); err != nil {
		return nil, err
	}
	return store.Show(store.Commit(ctx, s.db, caller.Scope(), func(tx *store.Tx) (*run, error) {
		row, err := store.Find[run](tx, "run", id, brief, store.ForUpdate)
		if err != nil || row.Summary.State != sdk.RunRunning {
			return row, err
		}
		row.interrupt("It was cancelled by " + caller.Name + ".")
		return row, store.Write(tx, row, "summary")
	}))
}

func (r *run) interrupt(why string) {
	if r.Summary.State == sdk.RunRunning {
		r.Summary.State, r.Summary.Reasons, r.Summary.FinishedAt = sdk.RunInterrupted, []string{why}, new(store.Now())
	}
}

func (s *Service) finished(ctx context.Context, caller *tenants.Caller, id string) (*run, *sdk.Run, error) {
	row, err := s.findRun(ctx, caller, id)
	if err != nil {
		return nil, nil, err
	} else if len(row.Statement) == 0 {
		return nil, nil, problem.New(sdk.CodeConflict, "the run %s is %s, so it has no report", row.ID, row.Summary.State)
	}
	whole, err := report.Unverified(row.Statement)
	return row, whole, err
}

// Report returns a finished run in one of the formats.
func (s *Service) Report(ctx context.Context, caller *tenants.Caller, id, format string) ([]byte, error) {
	row, whole, err := s.finished(ctx, caller, id)
	if err != nil || format == sdk.ReportStatement {
		return cmp.Or(row, &run{}).Statement, err
	}
	return report.Render(whole, format)
}

// Diff says how a finished run differs from an earlier one.
func (s *Service) Diff(ctx context.Context, caller *tenants.Caller, earlierID, id string) (*sdk.RunDiff, error) {
	_, earlier, errEarlier := s.finished(ctx, caller, earlierID)
	_, later, err := s.finished(ctx, caller, id)
	if err := cmp.Or(err, errEarlier); err != nil {
		return nil, err
	}
	return report.Diff(earlier, later), nil
}
