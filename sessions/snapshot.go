package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const maxSnapshots = 100_000

// snapshot holds no authority: whatever starts from it is admitted afresh.
type snapshot struct {
	store.Owned
	ID                      string `gorm:"primaryKey"`
	SessionID, TaskID, Name string
	// Listed is unset for that of a pause, a fork or a primer, and for one that has been deleted.
	Listed  bool
	ImageID string
	Facts   facts  `gorm:"serializer:json"`
	Parts   []part `gorm:"serializer:json"`
	// Names are those that its memory may hold synthetic addresses for, and Processes the commands in it.
	Names     []string  `gorm:"serializer:json"`
	Processes []process `gorm:"serializer:json"`
	CreatedAt time.Time
	ExpiresAt *time.Time
	// calledOut is known only of one that has just been taken.
	calledOut bool
}

// facts are how a session stood when its snapshot was taken.
type facts struct {
	Template, Image, Policy, TaskPolicy, Customer string
	Tier                                          string
	Marks                                         []string
	Limits                                        wire.Limits
	Sandbox                                       sdk.SandboxSettings
	// RootUser is set if its image runs commands as root.
	RootUser, Quarantined bool
	WorkerID, Runtime     string
	CPUFeatures           []string
}

func runtimeOf(ground scheduler.Ground) string {
	return "sha256:" + ids.Hash(fmt.Sprintf("%q %q %q", ground.GVisorDigest, ground.GuestDigest, ground.Flags))
}

func (f facts) restorableOn(ground scheduler.Ground) bool {
	return f.Runtime == runtimeOf(ground) && !slices.ContainsFunc(f.CPUFeatures, func(name string) bool { return !slices.Contains(ground.CPUFeatures, name) })
}

// part and hasMemory take a nil snapshot as one with no parts.
func (n *snapshot) part(name string) *part {
	if n != nil {
		if i := slices.IndexFunc(n.Parts, func(p part) bool { return p.Name == name }); i >= 0 {
			return &n.Parts[i]
		}
	}
	return nil
}

func (n *snapshot) hasMemory() bool { return n.part(wire.PartMemory) != nil }

func (n *snapshot) mayStart(caller *tenants.Caller) error {
	if n.Facts.Quarantined && !caller.Can(sdk.ActionKillsLift) {
		return problem.New(sdk.CodeSessionQuarantined, "the snapshot was taken in quarantine, so only someone with %s can start it", sdk.ActionKillsLift)
	}
	return nil
}

// View implements store.Listed.
func (n snapshot) View() (string, sdk.Snapshot) {
	f := n.Facts
	shown := sdk.Snapshot{
		ID: n.ID, Name: n.Name, SessionID: n.SessionID, TaskID: n.TaskID, Customer: f.Customer, DiskOnly: !n.hasMemory(), Quarantined: f.Quarantined,
		Template: f.Template, Image: f.Image, Policy: f.Policy, Tier: f.Tier, Marks: f.Marks, Runtime: f.Runtime, CreatedAt: n.CreatedAt, ExpiresAt: n.ExpiresAt,
	}
	for _, p := range n.Parts {
		shown.SizeBytes, shown.Checksums = shown.SizeBytes+p.Size, append(shown.Checksums, p.Digest)
	}
	if n.hasMemory() {
		shown.CPUFeatures = f.CPUFeatures
	}
	return n.ID, shown
}

// stateParts are those of a snapshot.
func stateParts(diskOnly bool) []string {
	if diskOnly {
		return []string{wire.PartDisk}
	}
	return []string{wire.PartDisk, wire.PartMemory}
}

// describe fills a snapshot in. It comes after the capture, so no mark that the sandbox had earned is missed.
func (n *snapshot) describe(tx *store.Tx, row *session, c captured) error {
	own, errTask := store.Get[task](tx, store.ByID(row.TaskID))
	ground, errGround := scheduler.GroundOf(tx, row.WorkerID)
	image, errImage := templates.FindImage(tx, row.ImageID)
	running, err := store.List[process](tx, inSession(row.ID), withoutOutput, store.Where("id IN ?", append(c.Processes, "")))
	if err := cmp.Or(errTask, errGround, errImage, err); err != nil {
		return err
	}
	for _, p := range running {
		n.Processes = append(n.Processes, process{ID: p.ID, PID: p.PID, Command: p.Command, Argv: p.Argv, RunAs: p.RunAs, TTY: p.TTY, StartedAt: p.StartedAt})
	}
	n.Names, n.Parts = c.Names, slices.DeleteFunc(slices.Clone(c.parts), func(p part) bool { return !slices.Contains(stateParts(false), p.Name) })
	n.calledOut = c.CalledOut
	n.Facts = facts{
		Template: row.Template, Image: row.Image, Policy: row.policyLabel(), TaskPolicy: own.Policy, Customer: row.Customer,
		Tier: row.Need.Tier, Marks: own.Marks, Limits: row.Limits, Sandbox: row.Sandbox,
		RootUser: image != nil && templates.IsRoot(image.Config.User), Quarantined: n.Facts.Quarantined || row.QuarantinedAt != nil,
		WorkerID: row.WorkerID, Runtime: runtimeOf(ground), CPUFeatures: ground.CPUFeatures,
	}
	return nil
}

// keep stores a snapshot within its session's quotas. The tenant must be locked.
func (n *snapshot) keep(tx *store.Tx, row *session) error {
	own, err := store.Get[task](tx, store.ByID(row.TaskID))
	if err != nil {
		return err
	}
	n.SessionID, n.TaskID, n.ImageID, n.CreatedAt = row.ID, row.TaskID, row.ImageID, store.Now()
	err = tenants.Charge(tx, n.ID, row.Holder, own.Budget, store.ItemOf(n).SizeBytes)
	for i := 0; i < len(n.Parts) && err == nil; i++ {
		err = evidence.Keep(tx, n.Parts[i].BlobID)
	}
	if err != nil {
		return err
	}
	return cmp.Or(templates.WantBase(tx, row.Base), store.Insert(tx, n))
}

// requireStateRoom spares a capture that could not be kept.
func requireStateRoom(tx *store.Tx, row *session) error {
	own, err := store.Get[task](tx, store.ByID(row.TaskID))
	if err == nil {
		_, err = tenants.RoomForState(tx, row.Holder, own.Budget, 1)
	}
	return err
}

// letGo is unlist for that of a pause or a fork, which nothing queued can keep.
func letGo(tx *store.Tx, id string) error { return cmp.Or(unlist(tx, id), tenants.Refund(tx, id)) }

// unlist has a snapshot removed once nothing is starting from it.
func unlist(tx *store.Tx, id string) error {
	_, err := store.Change[snapshot](tx, store.Set{"listed": false, "name": "", "expires_at": store.Now()}, store.ByID(id))
	return err
}

func (s *Service) removeOldSnapshots(ctx context.Context) error {
	return s.removeSnapshots(ctx, store.Platform)
}

func (s *Service) removeSnapshots(ctx context.Context, scope store.Scope) error {
	due := store.Where(`expires_at <= ? AND NOT EXISTS (SELECT 1 FROM sessions
		WHERE sessions.tenant_id = snapshots.tenant_id AND restore_id = snapshots.id AND restore_id <> '' AND ended_at IS NULL)`, store.Now())
	rows, err := store.View(ctx, s.DB, scope, func(tx *store.Tx) ([]snapshot, error) {
		return store.List[snapshot](tx, due, store.Without("names, processes"), store.Limit(1000))
	})
	for _, row := range rows {
		err = errors.Join(err, s.DB.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error {
			errLock := tenants.Lock(tx) // as whatever comes to start from it does
			held, err := evidence.Held(tx, row.SessionID, row.TaskID)
			if err := cmp.Or(errLock, err); err != nil {
				return err
			} else if held && row.Listed {
				_, err := store.Change[snapshot](tx, store.Set{"expires_at": store.Now().Add(time.Hour)}, store.ByID(row.ID))
				return err
			} else if deleted, err := store.Delete[snapshot](tx, store.ByID(row.ID), due); deleted == 0 {
				return err
			}
			for _, p := range row.Parts {
				err = cmp.Or(err, evidence.Drop(tx, 0, p.BlobID))
			}
			return cmp.Or(err, tenants.Refund(tx, row.ID))
		}))
	}
	if len(rows) == 0 {
		return err
	}
	return errors.Join(err, s.Evidence.Sweep(ctx, scope))
}
