package sessions

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// enter stores a new session, admitted or else queued. The tenant must be locked.
func (s *Service) enter(tx *store.Tx, caller *tenants.Caller, row *session, e *entry) error {
	request := e.request
	row.CreatedAt = cmp.Or(row.CreatedAt, store.Now())
	if err := lockSiblings(tx, cmp.Or(request.TaskID, caller.TaskID), len(e.marks())+len(request.Volumes) > 0); err != nil {
		return err
	}
	own, err := taskFor(tx, caller, row, request)
	if err != nil {
		return err
	}
	row.Holder, row.Purpose, row.Probing = own.holder(), own.Purpose, own.Probing
	if err := s.grant(tx, caller, own, row, e); err != nil {
		return err
	} else if own.PinTo != nil {
		row.Need = *own.PinTo
	}
	if err := cmp.Or(row.attach(tx, own, request.Volumes), s.inherit(tx, own, row, e.marks())); err != nil {
		return err
	} else if !own.follows(row) {
		row.TimeoutSeconds = min(row.TimeoutSeconds, sdk.Seconds(own.Deadline.Sub(row.CreatedAt)))
	}
	patient := request.QueueSeconds > 0
	reservation, blocked := s.admit(tx, own, row, admission{defaulted: request.TimeoutSeconds == 0, patient: patient, newcomer: patient})
	if blocked != nil && (!patient || !canWait(blocked)) {
		return blocked
	} else if err := s.passEntry(tx, caller, own, row, e); err != nil {
		return err
	} else if blocked == nil {
		if err := s.usePrimed(tx, caller, own, row, e); err != nil {
			return err
		}
	}
	if own.follows(row) {
		own.Deadline = row.CreatedAt.Add(seconds(request.QueueSeconds + row.TimeoutSeconds))
		err = store.Insert(tx, own)
	} else {
		err = store.Write(tx, own, "policy", "policy_revision", "marks")
	}
	if blocked == nil {
		err = cmp.Or(err, store.Insert(tx, row), store.Insert(tx, reservation))
	} else if err == nil {
		err = s.enqueue(tx, own, row, request, blocked)
	}
	err = cmp.Or(err, s.Evidence.Append(tx, row.deed(caller, sdk.RecordSessionCreate, row.describeCreate(request))))
	if blocked == nil && err == nil {
		err = s.prepareProcesses(tx, row)
	}
	for name, value := range row.Labels {
		err = cmp.Or(err, store.Insert(tx, &sessionLabel{SessionID: row.ID, Name: name, Value: value}))
	}
	return err
}

func (s *session) describeCreate(request sdk.SessionRequest) map[string]any {
	detail := map[string]any{"template": s.Template, "policy": s.policyLabel(), "labels": s.Labels, "env_names": slices.Sorted(maps.Keys(request.Env))}
	if request.Image != "" {
		detail["image"] = request.Image
	}
	if s.RestoreID != "" {
		detail["snapshot_id"] = s.RestoreID
	}
	if s.Startup != nil && s.Startup.ReadyCommand != "" {
		detail["ready_command"] = s.Startup.ReadyCommand
	}
	if s.Volumes != nil {
		detail["volumes"] = s.attachments()
	}
	return detail
}

type admission struct {
	// defaulted lets the timeout be cut to fit a quota.
	defaulted bool
	// patient can wait for a better moment, and a newcomer must wait behind its line.
	patient, newcomer bool
	// needsMemory refuses to restore a snapshot's files alone.
	needsMemory bool
}

// admit is the one way in which a session comes to hold anything. The tenant must be locked,
// so that its quotas are checked and taken in one step. The caller stores the row and the reservation.
func (s *Service) admit(tx *store.Tx, own *task, row *session, how admission) (*scheduler.Reservation, error) {
	from, err := row.vetOrigin(tx, own)
	if err == nil {
		err = fitQuotas(tx, own, row, how.defaulted)
	}
	if err == nil && how.newcomer {
		err = cmp.Or(requireEmptyLine(tx, own, row), from.requireFetched())
	}
	if err == nil {
		err = s.pinVolumes(tx, own, row)
	}
	if err == nil {
		err = s.place(tx, row, from, how)
	}
	if errors.As(err, new(*sdk.Problem)) {
		err = cmp.Or(requireUnlatched(tx, row), err)
	}
	if err != nil {
		return nil, err
	} else if row.ImageID != "" {
		err = templates.Grant(tx, row.ImageID, row.WorkerID)
	}
	now := store.Now()
	row.State, row.AdmittedAt, row.ExpiresAt = sdk.StateStarting, &now, now.Add(row.startTime())
	return &scheduler.Reservation{
		SessionID: row.ID, Holder: row.Holder, WorkerID: row.WorkerID, MilliCPUs: row.Limits.MilliCPUs, MemoryMiB: row.Limits.MemoryMiB, DiskMiB: row.Limits.DiskMiB,
	}, err
}

var errOtherRuntime = problem.New(sdk.CodeConflict, "no worker has the gVisor, guest agent and CPU features that its memory was saved under; without require_memory, its files are restored")

// place falls back on a snapshot's files only if no worker at work could restore its memory, however full.
func (s *Service) place(tx *store.Tx, row *session, from vetted, how admission) error {
	unplaced := row.Origin
	wanted := scheduler.Wanted{Need: row.Need, Limits: row.Limits, Patient: how.patient, Near: from.near, Accept: func(ground scheduler.Ground) error {
		if row.Restored == sdk.RestoredMemory && !from.snapshot.Facts.restorableOn(ground) {
			return errOtherRuntime
		}
		// Only now are its worker and its base image known, and an operator's kill held up.
		if row.WorkerID, row.Pool = ground.WorkerID, ground.Pool; unplaced.Image == "" {
			row.Image, row.Base = ground.Image, ground.Image
		}
		ground.Image = row.Image
		return cmp.Or(requireUnlatched(tx, row), s.requireAssured(tx, row, ground))
	}}
	shape := row.warmShape(tx)
	if wanted.Warm = s.warmth.Holders(shape); how.patient {
		wanted.Busy = s.launches.busy()
	}
	if from.snapshot.hasMemory() {
		row.Restored = sdk.RestoredMemory
	} else if from.snapshot != nil && how.needsMemory {
		return problem.Invalid("require_memory", "only its files were kept")
	} else if from.snapshot != nil {
		row.Restored = sdk.RestoredDisk
	}
	_, err := scheduler.Place(tx, wanted)
	if errors.Is(err, errOtherRuntime) && !how.needsMemory {
		row.Restored = sdk.RestoredDisk
		_, err = scheduler.Place(tx, wanted)
	}
	if err != nil {
		row.WorkerID, row.Pool, row.Origin = "", "", unplaced
	}
	s.warmth.Take(shape, row.WorkerID)
	return err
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
