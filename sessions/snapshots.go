package sessions

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// CreateSnapshot stores a session's state, and leaves the session as it is.
func (s *Service) CreateSnapshot(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.SnapshotRequest, idempotencyKey string) (*sdk.Snapshot, error) {
	row, err := s.find(ctx, caller, sdk.ActionSnapshotsWrite, sessionID)
	if err != nil {
		return nil, err
	} else if request.Name != "" && (!policy.StoredName.MatchString(request.Name) || ids.Valid(request.Name)) {
		return nil, problem.Invalid("name", nameAdvice)
	}
	fresh := &snapshot{ID: ids.New("snp"), Name: request.Name, Listed: true}
	if request.KeepSeconds > 0 {
		fresh.ExpiresAt = new(store.Now().Add(seconds(request.KeepSeconds)))
	}
	var kept *snapshot
	err = s.takeSnapshot(ctx, caller, row, fresh, wire.Capture{Parts: stateParts(request.DiskOnly)}, func(tx *store.Tx, row *session) (err error) {
		kept, err = store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, []any{sessionID, request}, func() (*snapshot, error) {
			if taken, err := store.Count[snapshot](tx, store.Where("name = ? AND name <> ''", fresh.Name)); taken > 0 || err != nil {
				return nil, cmp.Or(err, error(problem.New(sdk.CodeConflict, "there is a snapshot named %q already", fresh.Name)))
			} else if err := cmp.Or(store.RequireRoom[snapshot](tx, "snapshots", maxSnapshots), fresh.keep(tx, row)); err != nil {
				return nil, err
			}
			shown := store.ItemOf(fresh)
			shown.CPUFeatures = nil
			return fresh, s.Evidence.Append(tx, row.deed(caller, "snapshot.create", shown))
		})
		return err
	})
	return store.Show(kept, err)
}

const nameAdvice = "must be letters, digits and - _ . that start with a letter or a digit, and do not look like an ID"

// takeSnapshot fills fresh in, and has keep store it with the tenant locked.
func (s *Service) takeSnapshot(ctx context.Context, caller *tenants.Caller, row *session, fresh *snapshot, capture wire.Capture, keep func(*store.Tx, *session) error) error {
	row, err := s.awaitSettled(ctx, row)
	if err != nil {
		return err
	} else if refusal := row.requireRunning(); refusal != nil && row.State != sdk.StatePaused && (!row.quarantined() || caller.TaskID != "") {
		return refusal
	} else if row.Volumes != nil && slices.Contains(capture.Parts, wire.PartMemory) {
		return problem.Invalid("disk_only", "the memory of a session with volumes cannot be copied, since that would copy them; take a snapshot with disk_only")
	}
	paused, err := store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (*snapshot, error) {
		paused, err := store.Maybe[snapshot](tx, store.ByID(row.PauseID))
		return paused, cmp.Or(err, requireStateRoom(tx, row))
	})
	var c captured
	defer func() { s.discard(ctx, row.TenantID, c.parts) }()
	if err == nil && row.stored() {
		c.parts, err = s.copyParts(ctx, row.TenantID, paused, capture.Parts)
	} else if err == nil {
		c, err = s.capture(ctx, row, capture)
	}
	if err != nil {
		return err
	}
	return s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		errLock := tenants.LockActive(tx)
		now, err := store.Get[session](tx, store.ByID(row.ID))
		if err = cmp.Or(errLock, err); err == nil && paused != nil {
			if fresh.Facts, fresh.Parts = paused.Facts, c.parts; fresh.hasMemory() {
				fresh.Names, fresh.Processes = paused.Names, paused.Processes
			}
		} else if err == nil {
			err = fresh.describe(tx, row, c)
		}
		if err != nil {
			return err
		}
		fresh.Facts.Quarantined = row.QuarantinedAt != nil || now.QuarantinedAt != nil
		return keep(tx, row)
	})
}

// copyParts gives a snapshot of a paused session blobs of its own, which the resume leaves alone.
func (s *Service) copyParts(ctx context.Context, tenantID string, from *snapshot, names []string) (copies []part, _ error) {
	if from == nil {
		return nil, problem.New(sdk.CodeSessionStarting, "the session has just been resumed")
	}
	for _, p := range from.Parts {
		if !slices.Contains(names, p.Name) {
			continue
		}
		content, err := s.openPart(ctx, tenantID, p)
		if err != nil {
			return copies, err
		}
		staged, err := s.Evidence.StageBlob(ctx, tenantID, content)
		if _ = content.Close(); err != nil {
			return copies, err
		}
		p.BlobID = staged.BlobID
		copies = append(copies, p)
	}
	return copies, nil
}

func visibleSnapshots(caller *tenants.Caller, clauses ...store.Clause) []store.Clause {
	return caller.Visible(append(clauses, store.Where("listed"))...)
}

// findSnapshot also returns the session that it was taken of.
func (s *Service) findSnapshot(ctx context.Context, caller *tenants.Caller, action, idOrName string) (_ *snapshot, origin *session, _ error) {
	found, err := tenants.Read(ctx, s.DB, caller, action, func(tx *store.Tx) (*snapshot, error) {
		found, err := findNamed[snapshot](tx, "snapshot", idOrName, visibleSnapshots(caller)...)
		if err != nil {
			return nil, err
		} else if origin, err = store.Get[session](tx, store.ByID(found.SessionID)); err != nil {
			return nil, err
		} else if caller.TaskID != "" && action != sdk.ActionSessionsRead && (found.Facts.Quarantined || origin.quarantined()) {
			return nil, problem.New(sdk.CodeSessionQuarantined, "a task token can do nothing with what is in quarantine")
		}
		return found, origin.keepUndisturbed(caller, action)
	})
	return found, origin, err
}

func findNamed[Row any](tx *store.Tx, resource, idOrName string, clauses ...store.Clause) (*Row, error) {
	if ids.Valid(idOrName) || !policy.StoredName.MatchString(idOrName) {
		return store.Find[Row](tx, resource, idOrName, clauses...)
	}
	found, err := store.Maybe[Row](tx, append(clauses, store.Where("name = ? AND name <> ''", idOrName))...)
	if found == nil {
		return nil, cmp.Or(err, error(problem.NotFound(resource)))
	}
	return found, nil
}

// GetSnapshot returns a snapshot by ID or name.
func (s *Service) GetSnapshot(ctx context.Context, caller *tenants.Caller, idOrName string) (*sdk.Snapshot, error) {
	found, _, err := s.findSnapshot(ctx, caller, sdk.ActionSessionsRead, idOrName)
	return store.Show(found, err)
}

// ListSnapshots returns a page of a session's snapshots, or with "" of all.
func (s *Service) ListSnapshots(ctx context.Context, caller *tenants.Caller, sessionID string, paging store.Paging) (*sdk.Page[sdk.Snapshot], error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (*sdk.Page[sdk.Snapshot], error) {
		return store.Page[snapshot](tx, paging, visibleSnapshots(caller, store.If(sessionID != "", inSession(sessionID)), store.Without("names, processes"))...)
	})
}

// DeleteSnapshot erases a snapshot, unless a hold keeps it. A kill's quarantine is one.
func (s *Service) DeleteSnapshot(ctx context.Context, caller *tenants.Caller, idOrName string) error {
	found, origin, err := s.findSnapshot(ctx, caller, sdk.ActionSnapshotsWrite, idOrName)
	if err != nil {
		return err
	}
	err = s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		held, errHeld := evidence.Held(tx, found.SessionID, found.TaskID)
		layers, err := origin.stepLayersNow(tx)
		if err := cmp.Or(errLock, errHeld, err); err != nil {
			return err
		} else if held {
			return problem.New(sdk.CodeConflict, "a hold or a kill keeps the evidence of the snapshot's session")
		} else if err := s.Tenants.Pass(tx, caller, tenants.Deletion(strings.TrimSpace("erase the snapshot "+found.ID+" "+found.Name), layers)); err != nil {
			return err
		}
		// It counts against the quota until it is gone, which a queued session can put off.
		return cmp.Or(unlist(tx, found.ID), s.Evidence.Append(tx, origin.deed(caller, "snapshot.delete", map[string]string{"id": found.ID, "name": found.Name})))
	})
	if err == nil {
		_ = s.removeSnapshots(context.WithoutCancel(ctx), caller.Scope()) // or else the next round does
	}
	return err
}
