package sessions

import (
	"cmp"
	"errors"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// enter stores a new session, admitted or else queued. The tenant must be locked.
func (s *Service) enter(tx *store.Tx, caller *tenants.Caller, row *session, request sdk.SessionRequest, wanted asked) error {
	row.CreatedAt = store.Now()
	own, err := taskFor(tx, caller, row, request)
	if err != nil {
		return err
	}
	row.Holder, row.Purpose, row.Probing = own.holder(), own.Purpose, own.Probing
	if err := s.grant(tx, caller, own, row, wanted); err != nil {
		return err
	} else if own.PinTo != nil {
		row.Need = *own.PinTo
	}
	if !own.follows(row) {
		row.TimeoutSeconds = min(row.TimeoutSeconds, sdk.Seconds(own.Deadline.Sub(row.CreatedAt)))
	}
	patient := request.QueueSeconds > 0
	reservation, blocked := s.admit(tx, own, row, admission{defaulted: request.TimeoutSeconds == 0, patient: patient, newcomer: patient})
	if blocked != nil && (!patient || !canWait(blocked)) {
		return blocked
	} else if err := s.passStart(tx, caller, own, row, request); err != nil {
		return err
	}
	if own.follows(row) {
		own.Deadline = row.CreatedAt.Add(seconds(request.QueueSeconds + row.TimeoutSeconds))
		err = store.Insert(tx, own)
	} else {
		err = store.Write(tx, own, "policy", "policy_revision")
	}
	if blocked == nil {
		err = cmp.Or(err, store.Insert(tx, row), store.Insert(tx, reservation))
	} else if err == nil {
		err = s.enqueue(tx, own, row, request, blocked)
	}
	for name, value := range row.Labels {
		err = cmp.Or(err, store.Insert(tx, &sessionLabel{SessionID: row.ID, Name: name, Value: value}))
	}
	return err
}

type admission struct {
	// defaulted lets the timeout be cut to fit a quota.
	defaulted bool
	// patient can wait for a better moment, and a newcomer must wait behind its line.
	patient, newcomer bool
}

// admit is the one way in which a session comes to hold anything. The tenant must be locked,
// so that its quotas are checked and taken in one step. The caller stores the row and the reservation.
func (s *Service) admit(tx *store.Tx, own *task, row *session, how admission) (*scheduler.Reservation, error) {
	if err := fitQuotas(tx, own, row, how.defaulted); err != nil {
		return nil, cmp.Or(requireUnlatched(tx, row), err)
	} else if how.newcomer {
		if err := requireEmptyLine(tx, own, row); err != nil {
			return nil, cmp.Or(requireUnlatched(tx, row), err)
		}
	}
	wanted := scheduler.Wanted{Need: row.Need, Limits: row.Limits, Patient: how.patient, Accept: func(ground scheduler.Ground) error {
		// Only now are its worker and its image known, and an operator's kill held up.
		row.WorkerID, row.Pool, row.Image = ground.WorkerID, ground.Pool, ground.Image
		return cmp.Or(requireUnlatched(tx, row), s.requireAssured(tx, row, ground))
	}}
	if how.patient {
		wanted.Busy = s.launches.busy()
	}
	workerID, err := scheduler.Place(tx, wanted)
	if err != nil {
		row.WorkerID, row.Pool, row.Image = "", "", ""
		return nil, cmp.Or(requireUnlatched(tx, row), err)
	}
	now := store.Now()
	row.State, row.AdmittedAt, row.ExpiresAt = sdk.StateStarting, &now, now.Add(wire.StartTimeout)
	return &scheduler.Reservation{
		SessionID: row.ID, Holder: row.Holder, WorkerID: workerID, MilliCPUs: row.Limits.MilliCPUs, MemoryMiB: row.Limits.MemoryMiB, DiskMiB: row.Limits.DiskMiB,
	}, nil
}

// canWait reports whether a refusal is for want of quota or room that may come.
func canWait(err error) bool {
	refusal, ok := errors.AsType[*sdk.Problem](err)
	return ok && refusal.Retryable && (refusal.Code == sdk.CodeQuotaExceeded || refusal.Code == sdk.CodeNoCapacity)
}

// placementTier is that of the task's policy, so that a red-team agent cannot leave its pool by asking for the default one.
func placementTier(stack policy.Stack, binding *tenants.Binding) string {
	if (binding != nil && binding.Tier == policy.TierRedTeam) ||
		slices.ContainsFunc(stack, func(layer policy.Layer) bool { return layer.Policy.Tier == policy.TierRedTeam }) {
		return policy.TierRedTeam
	}
	return stack[len(stack)-1].Policy.Tier
}
