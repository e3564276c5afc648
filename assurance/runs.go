package assurance

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// A run that a gate could rest on is kept for longer than any gate takes it, and the others by their number.
// The evidence keeps the digest of every report.
const keptRuns, keptFor = 500, 370 * 24 * time.Hour

const recordReport = "assurance.report"

type run struct {
	store.Owned
	ID                                          string `gorm:"primaryKey"`
	Policy, PolicyDigest, ClaimDigest, Template string
	// Conclusive is set if a gate has to look at it, until a later run of the same Likeness says all that it does.
	Conclusive bool
	Likeness   string
	// IsOpen outlasts Running until all that it made is gone.
	Running, IsOpen bool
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
	if bound := actor.Binding; bound != nil && bound.Tier == policy.TierRedTeam && b.PinTo.Tier != bound.Tier {
		return nil, problem.New(sdk.CodeForbidden, "the service account is bound to the red-team tier, so it can assure only policies of that tier")
	} else if b.PinTo.WorkerID == "" {
		return nil, problem.New(sdk.CodeNoCapacity, "no worker serves the %s tier", b.PinTo.Tier)
	} else if b.Image == "" {
		return nil, problem.New(sdk.CodeConflict, "the template %s is built on first use; ask for a session of it, and then assure it", b.Claim.Template)
	}
	r := &runner{Service: s, subject: b, suite: &probes.Suite{Services: s.Services, Subject: b.Subject, Caller: actor}}
	if r.chosen, r.inapplicable, err = probes.Select(b.Subject, request.Only); err != nil {
		return nil, err
	}
	id := actor.RunID()
	r.row = r.newRow(id, starter, request.Only)
	r.row.Summary.Scheduled = starter == actor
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

func (r *runner) newRow(id string, starter *tenants.Caller, only []string) *run {
	e := r.envelope
	return &run{
		ID: id, Policy: e.Policy, PolicyDigest: e.PolicyDigest, ClaimDigest: r.claim.Digest, Template: e.Template, Running: true, IsOpen: true, SeenAt: store.Now(),
		Summary: sdk.Run{
			ID: id, State: sdk.RunRunning, URL: r.Tenants.URL + "/console/" + starter.TenantID + "/assurance/runs/" + id, Claim: r.claim, Envelope: e,
			Only: only, Total: len(r.chosen), Counts: report.Count(nil), StartedBy: *starter.Actor(), StartedAt: store.Now(),
		},
	}
}

func (r *runner) insert(tx *store.Tx, starter *tenants.Caller) error {
	if other, err := store.Maybe[run](tx, isOpen, store.Where("running"), brief); other != nil || err != nil {
		return cmp.Or(err, error(problem.New(sdk.CodeConflict, "the run %s is under way; wait for it, or cancel it", cmp.Or(other, &run{}).ID)))
	}
	_, err := store.Delete[run](tx, store.Where("NOT is_open"), store.Where(
		"seen_at < ? OR (NOT conclusive AND id NOT IN (SELECT id FROM runs WHERE tenant_id = ? ORDER BY id DESC LIMIT ?))", store.Now().Add(-keptFor), tx.TenantID(), keptRuns))
	err = cmp.Or(err, tenants.RequireRoomForCandidate(tx, r.Policy.Policy))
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

// Cancel is for whoever started a run, and for owners. Its runner stops within a second.
func (s *Service) Cancel(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Run, error) {
	if err := caller.Require(sdk.ActionAssuranceRun); err != nil {
		return nil, err
	}
	return store.Show(store.Commit(ctx, s.db, caller.Scope(), func(tx *store.Tx) (*run, error) {
		row, err := store.Find[run](tx, "run", id, store.ForUpdate)
		if err != nil || !row.Running {
			return row, err
		} else if row.Summary.StartedBy.ID != caller.ID && !caller.Can(sdk.ActionAccessWrite) {
			return nil, problem.New(sdk.CodeForbidden, "only whoever started a run, or an owner, can cancel it")
		}
		return row, s.interrupt(tx, row, "It was cancelled by "+caller.Name+".")
	}))
}

// notRun stands among an interrupted run's unmet probes for those that it did not reach.
const notRun = "the probes that were not run"

// interrupt keeps the failures that were found before, so that stopping a run hides none.
func (s *Service) interrupt(tx *store.Tx, row *run, why string) (err error) {
	summary := &row.Summary
	summary.State, summary.Reasons, summary.FinishedAt = sdk.RunInterrupted, []string{why}, new(store.Now())
	for _, p := range row.Probes {
		if p.Outcome == sdk.ProbeFailed {
			summary.Failed = append(summary.Failed, p.ID)
		}
	}
	if summary.Unmet = append(slices.Clone(summary.Failed), notRun); summary.Scheduled {
		_, err = store.Change[claim](tx, store.Set{"due_at": store.Now().Add(scheduleRetry)}, named(summary.Claim.Name), store.Where("due_at IS NOT NULL"))
	}
	return cmp.Or(err, s.close(tx, row, summary.Failed != nil))
}

// close stores a run's end, and records it where webhooks will find it.
func (s *Service) close(tx *store.Tx, row *run, tells bool) (err error) {
	summary, tested := row.Summary, row.Summary.Envelope
	tested.Policy, tested.PolicyRevision = "", 0
	alike, _ := json.Marshal([]any{tested, row.ClaimDigest, summary.Unmet, summary.Failed}) // it is plain data
	row.Running, row.Likeness = false, digest.FromBytes(alike).String()
	if row.Conclusive = tells && summary.Only == nil && tested.Tier != policy.TierDevelopment; row.Conclusive {
		_, err = store.Change[run](tx, store.Set{"conclusive": false}, store.Where("conclusive AND policy_digest = ? AND likeness = ?", row.PolicyDigest, row.Likeness))
	}
	detail := map[string]any{"id": row.ID, "state": summary.State, "passed": summary.Passed, "reasons": summary.Reasons, "counts": summary.Counts, "policy": row.Policy, "url": summary.URL}
	if row.Statement != nil {
		detail["statement"] = digest.FromBytes(row.Statement)
	}
	record := evidence.NewDraft(recordReport, map[bool]string{true: sdk.OutcomeSucceeded, false: sdk.OutcomeFailed}[summary.Passed], detail)
	record.Actor = &summary.StartedBy
	return cmp.Or(err, store.Write(tx, row, "summary", "probes", "statement", "running", "is_open", "conclusive", "likeness"), s.Tenants.Evidence.Append(tx, record))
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
