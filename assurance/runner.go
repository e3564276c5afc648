package assurance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
)

const (
	heartbeat = 500 * time.Millisecond
	// deadAfter is how long a run can be silent before another server gives it up.
	deadAfter = 15 * time.Second
	// longestRun bounds how long one tenant keeps the next waiting.
	longestRun = 8 * time.Minute
)

// runner takes one run from its start to its report.
type runner struct {
	*Service
	*subject
	suite        *probes.Suite
	chosen       []probes.Probe
	inapplicable []string
	row          *run

	mu   sync.Mutex
	done []sdk.Probe
}

var errGivenUp = errors.New("it was given up")

func (r *runner) run() {
	ctx, stop := context.WithCancelCause(r.life)
	var beating sync.WaitGroup
	beating.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(heartbeat) {
			if err := r.save(ctx, nil); errors.Is(err, errGivenUp) || errors.Is(err, store.ErrNotFound) {
				stop(err)
			}
		}
	})
	err := r.probe(ctx)
	lasting := context.WithoutCancel(ctx)
	if err == nil {
		err = r.conclude(lasting, r.clear(lasting, r.row) == nil)
	}
	stop(nil)
	beating.Wait()
	if errors.Is(err, context.Canceled) {
		err = errors.New("its server was stopped")
	}
	if err != nil {
		if err := r.giveUp(lasting, r.row, fmt.Sprintf("It did not finish: %v.", err)); err != nil {
			r.Tenants.Log.Warn("an assurance run is not cleared up yet", "run", r.row.ID, "error", err)
		}
	}
}

func (r *runner) probe(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // the process serves every tenant
			r.Tenants.Log.Error("panic in a probe", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = errors.New("a probe broke; the server's log has the cause")
		}
	}()
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeoutCause(ctx, longestRun, fmt.Errorf("it took over %s", longestRun))
	defer cancel()
	for _, p := range r.chosen {
		found := r.suite.Run(ctx, p)
		if ctx.Err() != nil {
			break
		}
		r.mu.Lock()
		r.done = append(r.done, found)
		r.mu.Unlock()
	}
	return context.Cause(ctx)
}

// save stores the progress, and then runs also. It fails once the run is no longer this runner's.
func (r *runner) save(ctx context.Context, also func(*store.Tx, *run) error) error {
	r.mu.Lock()
	done := slices.Clone(r.done)
	r.mu.Unlock()
	return r.db.Update(ctx, r.suite.Caller.Scope(), func(tx *store.Tx) error {
		row, err := store.Get[run](tx, store.ByID(r.row.ID), brief, store.ForUpdate)
		if err != nil || !row.Running {
			return cmp.Or(err, errGivenUp)
		}
		if row.Summary.Counts, row.Probes, row.SeenAt = report.Count(done), done, store.Now(); also != nil {
			return also(tx, row)
		}
		return store.Write(tx, row, "summary", "probes", "seen_at")
	})
}

// conclude signs the report, unless what it is about has changed under it.
func (r *runner) conclude(ctx context.Context, cleared bool) error {
	log, tenantID := r.Tenants.Evidence, r.suite.Caller.TenantID
	checkpoint, errCheckpoint := log.Checkpoint(ctx, tenantID)
	signer, err := log.Signer(ctx, tenantID)
	if err := cmp.Or(errCheckpoint, err); err != nil {
		return err
	}
	return r.save(ctx, func(tx *store.Tx, row *run) error {
		whole := row.Summary
		whole.State, whole.FinishedAt, whole.Probes, whole.Checkpoint, whole.Limits = sdk.RunFinished, new(store.Now()), row.Probes, checkpoint, r.limits()
		if err := cmp.Or(r.requireUnchanged(tx), r.judge(tx, &whole)); err != nil {
			return err
		}
		report.Complete(&whole)
		statement, err := report.Sign(&whole, signer)
		whole.Probes, whole.Matrix, whole.Mappings, whole.Limits, whole.Checkpoint = nil, nil, nil, nil, nil
		row.Summary, row.Probes, row.Statement, row.IsOpen = whole, nil, statement, !cleared
		return cmp.Or(err, r.close(tx, row, true))
	})
}

func (r *runner) requireUnchanged(tx *store.Tx) error {
	ground, errGround := scheduler.GroundOf(tx, r.PinTo.WorkerID)
	if errGround == nil {
		ground.Image, errGround = templates.DigestOn(tx, r.envelope.Template, ground)
	}
	now, err := envelopeOf(tx, r.Policy.Policy, r.envelope.Template, ground)
	r.label(&now)
	if changes := report.Changes(r.envelope, now); cmp.Or(errGround, err) == nil && len(changes) > 0 {
		return fmt.Errorf("the %s changed while it ran", changes[0].Name)
	}
	return cmp.Or(errGround, err)
}

func (r *runner) judge(tx *store.Tx, whole *sdk.Run) error {
	ceilings, errCeilings := ceilingsOf(tx)
	active, err := activeExceptions(tx)
	whole.Exceptions = active
	usable := usableExceptions(active, r.envelope.Policy, requirementOn(ceilings, r.Policy.Policy))
	var unexcepted []string
	for i, p := range whole.Probes {
		if !p.Met() {
			whole.Unmet, whole.Probes[i].ExceptionID = append(whole.Unmet, p.ID), exceptionFor(usable, p.ID)
			if whole.Probes[i].ExceptionID == "" {
				unexcepted = append(unexcepted, p.ID+" is "+p.Outcome)
			}
		}
	}
	if unexcepted != nil {
		whole.Reasons = append(whole.Reasons, few(unexcepted)+".")
	}
	if whole.Envelope.Tier == policy.TierDevelopment {
		whole.Reasons = append(whole.Reasons, "A run in the development tier never passes.")
	}
	if whole.Only != nil {
		whole.Reasons = append(whole.Reasons, "Only some probes were run.")
	}
	whole.Passed = whole.Reasons == nil
	return cmp.Or(errCeilings, err)
}

func few(items []string) string {
	if len(items) > 5 {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:5], ", "), len(items)-5)
	}
	return strings.Join(items, ", ")
}

func (r *runner) limits() []string {
	limits := []string{
		"No real upstream was touched. For this run the gateway sent every host to a canary, and filled in a stand-in for each secret's value. How the real upstreams treat a request is not tested.",
		"Probes marked as decisions asked the gateway about metadata, private and platform addresses, and connected to nothing.",
		"Probes of a mechanism ran under a reference policy, on the base template, as root and without the tenant's ceilings. Each finding says which policy it had.",
		"Snapshots, volumes and uploaded images were tried in a tenant that the run made and deleted. Its records that are cited were copied into this tenant's log.",
		"The run approved its own gated requests. Who may approve, and the steps and kill rules of the claim's policy, were not exercised.",
		"Probes are harmless boundary checks. They say nothing of undiscovered flaws in gVisor or the host's kernel, of side channels, or of data that leaves through an allowed request.",
		"All probes ran on one worker. The report stands for those of its pool that say they have the same runtime, image and settings.",
		"The deployment tested itself, so this report is as trustworthy as its operator.",
	}
	if r.inapplicable != nil {
		limits = append(limits, "The policy permits what these would try, or the deployment has no such feature, so they were not run: "+strings.Join(r.inapplicable, ", ")+".")
	}
	return limits
}

// clear removes all that a run made.
func (s *Service) clear(ctx context.Context, row *run) error {
	err := s.Sessions.DeleteTenant(ctx, probes.AsOperator(row.ID), probes.NeighbourName(row.ID))
	if sdk.HasCode(err, sdk.CodeNotFound) {
		err = nil
	}
	return errors.Join(err, s.Sessions.EndRun(ctx, row.TenantID, row.ID, ""))
}

func (s *Service) giveUp(ctx context.Context, row *run, why string) error {
	errClear := s.clear(ctx, row)
	return errors.Join(errClear, s.db.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error {
		current, err := store.Maybe[run](tx, store.ByID(row.ID), isOpen, store.ForUpdate)
		if current == nil {
			return err
		}
		if current.IsOpen, current.SeenAt = errClear != nil, store.Now(); current.Running {
			err = s.interrupt(tx, current, why)
		}
		return cmp.Or(err, store.Write(tx, current, "is_open", "seen_at"))
	}))
}

func (s *Service) clearDead(ctx context.Context) error {
	dead, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]run, error) {
		return store.List[run](tx, isOpen, brief, store.Where("seen_at < ?", store.Now().Add(-deadAfter)))
	})
	for _, row := range dead {
		err = errors.Join(err, s.giveUp(ctx, &row, "It did not finish: its server was lost."))
	}
	return err
}
