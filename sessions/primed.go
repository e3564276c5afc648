package sessions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// primedPrefix starts the name of a primed snapshot. No name that a user can give has a space.
	primedPrefix = "primed "
	primedLife   = 24 * time.Hour
	// maxPrimed bounds a tenant's primed snapshots, which no quota counts.
	maxPrimed = 16
	// primerPatience is how long a failure to prime, or a lone create, is remembered.
	primerPatience = time.Hour
)

// primers decides when a template is worth a primer: a session of Bulkhead's own, with no way
// out, in which the start command runs once so that later sessions can restore the result.
type primers struct {
	mu     sync.Mutex
	since  time.Time
	wanted map[string]int
	// running has a tenant's primers take turns.
	running turns.ByKey
}

// due is true at the second call for a name, and then not until that has been forgotten.
func (p *primers) due(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.since) > primerPatience {
		p.since, p.wanted = time.Now(), map[string]int{}
	}
	p.wanted[name]++
	return p.wanted[name] == 2
}

// canBePrimed is false for a session whose start command could see anything that a primer's could
// not. A primer is of the development tier, whose memory no other tier may start from.
func (s *session) canBePrimed(request sdk.SessionRequest) bool {
	return s.Startup != nil && s.Startup.StartCommand != "" && s.Startup.ReadyCommand != "" && s.ImageID != "" && s.RestoreID == "" &&
		len(request.Env)+len(s.Secrets)+len(s.Volumes) == 0 && s.Probing == (Probing{}) && s.Need.Tier == policy.TierDevelopment
}

func (s *session) primedName(tx *store.Tx) (string, error) {
	ground, errGround := scheduler.GroundOf(tx, s.WorkerID)
	// Memory that holds a random seed is not shared between customers.
	all, err := json.Marshal([]any{s.warmShape(tx), s.Startup, s.Customer, s.Pool, runtimeOf(ground), ground.CPUFeatures})
	return primedPrefix + ids.Hash(string(all)), cmp.Or(errGround, err)
}

// usePrimed has a session that has been placed, and has passed the gates on its start command, restore its template's primed snapshot.
func (s *Service) usePrimed(tx *store.Tx, caller *tenants.Caller, own *task, row *session, e *entry) error {
	if !row.canBePrimed(e.request) {
		return nil
	}
	layers, errLayers := row.stepLayers(tx, own)
	stack, errStack := compiled.Stack(layers)
	name, errName := row.primedName(tx)
	found, err := store.Maybe[snapshot](tx, store.Where("name = ? AND name <> ''", name), store.Without("names, processes"))
	// A trigger must see what the start command does.
	if err := cmp.Or(errLayers, errStack, errName, err); err != nil || slices.ContainsFunc(stack, func(l policy.Layer) bool { return len(l.Policy.Kill) > 0 }) {
		return err
	} else if found != nil && found.ExpiresAt.Before(store.Now()) {
		return unlist(tx, found.ID)
	} else if found == nil {
		// A primer waits at no gate and is in no task, so only a caller who is bound by neither sets one off.
		gated := slices.ContainsFunc(stack, func(l policy.Layer) bool { return len(l.Policy.Steps) > 0 })
		if model := *row; !gated && caller.TaskID == "" && own.Budget == (sdk.Quota{}) {
			e.started = func() { go s.prime(caller.AsPlatform(ids.New(tenants.BuildPrefix)), &model, e, name) }
		}
		return nil
	}
	row.RestoreID = found.ID
	if _, err := row.vetSnapshot(tx); errors.As(err, new(*sdk.Problem)) { // a kill holds its primer
		row.RestoreID = ""
		return nil
	} else if err != nil {
		return err
	}
	row.Restored, e.primedID = sdk.RestoredMemory, found.ID
	return nil
}

// dropPrimed removes a primed snapshot that a session could not start from, and reports whether it did.
func (s *Service) dropPrimed(ctx context.Context, caller *tenants.Caller, e *entry, failure error) bool {
	id := e.primedID
	if e.primedID = ""; id == "" || (!sdk.HasCode(failure, sdk.CodeStartFailed) && !sdk.HasCode(failure, wire.CodeCorrupt)) {
		return false
	}
	return s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error { return unlist(tx, id) }) == nil
}

func (s *Service) prime(platform *tenants.Caller, model *session, asked *entry, name string) {
	if !s.primers.due(name) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), wire.FetchTimeout)
	defer cancel()
	if err := s.runPrimer(ctx, platform, model, asked, name); err != nil {
		s.Log.Info("a template's sessions will go on running its start command", "tenant", platform.TenantID, "template", model.Template, "cause", err)
	}
}

func (s *Service) runPrimer(ctx context.Context, platform *tenants.Caller, model *session, asked *entry, name string) error {
	done, err := s.primers.running.Take(ctx, platform.TenantID, 1)
	if err != nil {
		return err
	}
	defer done()
	if kept, err := store.View(ctx, s.DB, platform.Scope(), func(tx *store.Tx) (int64, error) {
		return store.Count[snapshot](tx, store.Where("name LIKE ? AND name <> ''", primedPrefix+"%"))
	}); kept >= maxPrimed || err != nil {
		return cmp.Or(err, errors.New("the tenant has as many primed snapshots as it may"))
	}
	_, shown := model.View()
	request := sdk.SessionRequest{
		Template: model.Template, User: model.RunAs, Sandbox: model.Sandbox, CPUs: shown.CPUs, MemoryMiB: shown.MemoryMiB, DiskMiB: shown.DiskMiB, Processes: shown.Processes,
		Pool: model.Pool, Customer: model.Customer, Purpose: "prime " + model.Template, Labels: map[string]string{"primer": model.Template},
	}
	e, err := newEntry(platform, request)
	if err != nil {
		return err
	}
	e.image, e.defaults, e.asked.rootUnasked = asked.image, asked.defaults, false
	created, err := s.create(ctx, platform, e, request, store.Attempt{})
	if err != nil {
		return err
	}
	defer s.Delete(context.WithoutCancel(ctx), platform, created.ID) //nolint:errcheck // or else its deadline ends it
	row, err := s.find(ctx, platform, sdk.ActionSnapshotsWrite, created.ID)
	if err != nil {
		return err
	}
	fresh := &snapshot{ID: ids.New("snp"), Name: name, ExpiresAt: new(store.Now().Add(primedLife))}
	return s.takeSnapshot(ctx, platform, row, fresh, wire.Capture{Parts: stateParts(false)}, func(tx *store.Tx, row *session) error {
		switch taken, err := row.primedName(tx); {
		case err != nil:
			return err
		case fresh.Facts.Quarantined:
			return errors.New("the primer was quarantined")
		case taken != name:
			return errors.New("the primer's sandbox or worker is not like the session's")
		case fresh.calledOut:
			return errors.New("its start command uses the network")
		}
		return cmp.Or(fresh.keep(tx, row), tenants.Refund(tx, fresh.ID), s.Evidence.Append(tx, row.deed(platform, "snapshot.create", store.ItemOf(fresh))))
	})
}
