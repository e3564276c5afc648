package sessions

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// maxQueued bounds a tenant's queue. One task can take half of it.
const maxQueued = 10_000

// queueEntry lasts until its session runs, so that another server can finish the start.
type queueEntry struct {
	store.Owned
	SessionID string `gorm:"primaryKey"`
	// Line is shared by sessions that wait for the same things. Each line is first in, first out.
	Line string
	// StartHolds names the gates that it has passed.
	StartHolds string
	SealedEnv  []byte
	// ClaimedUntil is set once it has been admitted.
	ClaimedUntil *time.Time
}

var isWaiting = store.Where("claimed_until IS NULL")

// shapeLength is how much of a line stands for what its sessions need of a worker.
const shapeLength = 16

func lineOf(own *task, row *session) string {
	budgeted := map[bool]string{true: own.ID}[own.Budget != sdk.Quota{}]
	return ids.Hash(fmt.Sprint(row.Need, row.Limits, row.Policy, row.Image == "" && row.Template != sdk.TemplateBase))[:shapeLength] + ids.Hash(fmt.Sprintf("%q", []string{row.IdentityID, row.Customer, budgeted}))[:16]
}

func requireEmptyLine(tx *store.Tx, own *task, row *session) error {
	ahead, err := store.Maybe[queueEntry](tx, store.Where("line = ?", lineOf(own, row)), isWaiting, store.Without("sealed_env"))
	if ahead != nil {
		return problem.New(sdk.CodeNoCapacity, "others like it are ahead in the queue")
	}
	return err
}

func (s *Service) enqueue(tx *store.Tx, own *task, row *session, request sdk.SessionRequest, blocked error) error {
	all, errAll := store.Count[queueEntry](tx)
	var tasks int64
	if !own.follows(row) && errAll == nil {
		tasks, errAll = store.Count[session](tx, inTask(own.ID), store.Where("state = ?", sdk.StateQueued))
	}
	holds, errHolds := startHolds(tx, own)
	key, err := s.Tenants.Key(tx)
	if err := cmp.Or(errAll, errHolds, err); err != nil {
		return err
	} else if all >= maxQueued || tasks >= maxQueued/2 {
		return problem.New(sdk.CodeQuotaExceeded, "the queue is full: a tenant's holds %d sessions, and a task's %d", maxQueued, maxQueued/2)
	}
	if refusal, ok := errors.AsType[*sdk.Problem](blocked); ok {
		if row.WaitingFor = refusal.Detail; refusal.Quota != nil {
			row.WaitingFor = fmt.Sprintf("%s of %s %q is used up", refusal.Quota.Name, refusal.Quota.Scope, refusal.Quota.Subject)
		}
	}
	row.State, row.ExpiresAt = sdk.StateQueued, row.CreatedAt.Add(seconds(request.QueueSeconds))
	env, _ := json.Marshal(request.Env)
	return cmp.Or(store.Insert(tx, row), store.Insert(tx, &queueEntry{SessionID: row.ID, Line: lineOf(own, row), StartHolds: holds, SealedEnv: key.Seal(row.ID, env)}))
}

func (s *session) leaveQueue(tx *store.Tx) error {
	if s.WaitingFor == "" {
		return nil
	}
	_, err := store.Delete[queueEntry](tx, inSession(s.ID))
	return err
}

// dequeue admits a queued session, or ends one that can no longer start. It fails with
// a refusal that canWait if the session must wait on. The tenant and the session must be locked.
func (s *Service) dequeue(tx *store.Tx, row *session) error {
	errLock := lockSiblings(tx, row.TaskID, row.Volumes != nil)
	own, err := lockTask(tx, row.TaskID)
	if err := cmp.Or(errLock, err); err != nil {
		return err
	}
	err = cmp.Or(row.requireStillGranted(tx, own), row.requireSameGates(tx, own), row.bindShipped(tx))
	if err == nil {
		_, err = s.provide(tx, row)
	}
	if !own.follows(row) {
		row.TimeoutSeconds = max(1, min(row.TimeoutSeconds, sdk.Seconds(time.Until(own.Deadline))))
	}
	if err == nil {
		reservation, refused := s.admit(tx, own, row, admission{patient: true})
		if err = refused; err == nil {
			_, err = store.Change[queueEntry](tx, store.Set{"claimed_until": store.Now().Add(claimTime)}, inSession(row.ID))
			return cmp.Or(err, store.Insert(tx, reservation), s.Evidence.Append(tx, row.draft("session.admit", sdk.OutcomeAllowed, map[string]string{"pool": row.Pool})),
				store.Write(tx, row, "state", "admitted_at", "expires_at", "timeout_seconds", "sandbox", "worker_id", "pool", "image", "image_id", "base", "restored", "volumes"),
				s.prepareProcesses(tx, row))
		}
	}
	if refusal, ok := errors.AsType[*sdk.Problem](err); ok && !canWait(err) && refusal.Status < 500 {
		return s.markEnded(tx, row, wire.End{Reason: wire.EndNotAdmitted, Detail: refusal.Detail}, nil)
	}
	return err
}

// requireStillGranted fails if what a session was to start with has been taken away while it was queued or paused.
func (s *session) requireStillGranted(tx *store.Tx, own *task) error {
	binding, errBinding := tenants.BindingOf(tx, s.IdentityID)
	layers, errLayers := s.boundingLayers(tx, own)
	stack, err := compiled.Stack(layers)
	actions, errActions := tenants.CurrentActions(tx, s.IdentityID)
	switch err := cmp.Or(errBinding, errLayers, err, errActions); {
	case err != nil:
		return err
	case own.EndedAt != nil:
		return problem.New(sdk.CodeTaskEnded, "the task has ended: %s", own.EndReason)
	case !slices.Contains(actions, sdk.ActionSessionsCreate) || (s.Sandbox.Root && !slices.Contains(actions, sdk.ActionSessionsRoot)):
		return problem.New(sdk.CodeForbidden, "its owner may no longer start such a session")
	case own.PinTo == nil && placementTier(stack, binding) != s.Need.Tier:
		return problem.New(sdk.CodeForbidden, "its tier has changed")
	}
	return cmp.Or(own.binding(binding).RequirePolicy(s.Policy, s.Tier), s.fit(own, stack, false))
}

func (s *session) requireSameGates(tx *store.Tx, own *task) error {
	holds, errHolds := startHolds(tx, own)
	passed, err := store.Aggregate[queueEntry, string](tx, "start_holds", inSession(s.ID))
	if err = cmp.Or(errHolds, err); err == nil && holds != "" && holds != passed {
		return problem.New(sdk.CodeForbidden, "the gates on starting it have changed; create it again")
	}
	return err
}

// startHolds is a digest of the gates on starting a session in a task, or empty if there are none.
func startHolds(tx *store.Tx, own *task) (string, error) {
	layers, errLayers := (&session{}).stepLayers(tx, own)
	stack, err := compiled.Stack(layers)
	if err := cmp.Or(errLayers, err); err != nil || len(stack) == 0 {
		return "", err
	} else if holds := policy.HoldsOn(stack, policy.Act{Kind: policy.StepStart, Subject: stack[0].Policy.Tier}); holds != nil {
		encoded, err := json.Marshal(holds)
		return ids.Hash(string(encoded)), err
	}
	return "", nil
}

// ExpireQueue makes every session that waits time out, in a database that no server is using.
func ExpireQueue(tx *store.Tx) error {
	_, err := store.Change[session](tx, store.Set{"expires_at": store.Now()}, store.Where("id IN (SELECT session_id FROM queue_entries)"))
	return err
}
