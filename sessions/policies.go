package sessions

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// The changes here are the tenant layer's. These methods add the wait for workers.

func (s *Service) awaitPolicy(ctx context.Context, tenantID, affected string, saved *sdk.Policy, err error) (*sdk.Policy, error) {
	if err == nil {
		saved.Rollout, err = s.rollout(ctx, tenantID, tenants.Affected{Policy: affected}, rolloutWait)
	}
	return saved, err
}

// PutPolicy saves a revision. Running tasks are narrowed by it, and never widened.
func (s *Service) PutPolicy(ctx context.Context, caller *tenants.Caller, name string, source []byte) (*sdk.Policy, error) {
	saved, err := s.Tenants.PutPolicy(ctx, caller, name, source)
	return s.awaitPolicy(ctx, caller.TenantID, name, saved, err)
}

// PutCeiling sets the tenant's own limit on all of its sessions.
func (s *Service) PutCeiling(ctx context.Context, caller *tenants.Caller, source []byte) (*sdk.Policy, error) {
	saved, err := s.Tenants.PutCeiling(ctx, caller, source)
	return s.awaitPolicy(ctx, caller.TenantID, "", saved, err)
}

// PutOperatorCeiling sets a limit that the tenant cannot lift.
func (s *Service) PutOperatorCeiling(ctx context.Context, caller *tenants.Caller, tenant string, source []byte) (*sdk.Policy, error) {
	found, err := s.Tenants.GetTenant(ctx, caller, tenant)
	if err != nil {
		return nil, err
	}
	saved, err := s.Tenants.PutOperatorCeiling(ctx, caller, found.ID, source)
	return s.awaitPolicy(ctx, found.ID, "", saved, err)
}

// GetPolicy takes a name for the current revision, or name@revision.
func (s *Service) GetPolicy(ctx context.Context, caller *tenants.Caller, label string) (*sdk.Policy, error) {
	found, err := store.Show(tenants.Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*tenants.Revision, error) {
		return tenants.FindRevision(tx, label)
	}))
	if err == nil && found.Current && found.Tier != "" {
		found.Rollout, err = s.rollout(ctx, caller.TenantID, tenants.Affected{Policy: found.Name}, 0)
	}
	return found, err
}

// DeletePolicy stops the egress of the sessions that use it.
func (s *Service) DeletePolicy(ctx context.Context, caller *tenants.Caller, name string) (*sdk.Rollout, error) {
	if err := s.Tenants.DeletePolicy(ctx, caller, name); err != nil {
		return nil, err
	}
	return s.rollout(ctx, caller.TenantID, tenants.Affected{Policy: name}, rolloutWait)
}

// PutSecret creates or rotates a secret.
func (s *Service) PutSecret(ctx context.Context, caller *tenants.Caller, name string, request sdk.SecretRequest) (*sdk.Secret, error) {
	saved, err := s.Tenants.PutSecret(ctx, caller, name, request)
	if err == nil {
		saved.Rollout, err = s.rollout(ctx, caller.TenantID, tenants.Affected{}, rolloutWait)
	}
	return saved, err
}

// RevokeSecret destroys a secret's value, and cuts what used it.
func (s *Service) RevokeSecret(ctx context.Context, caller *tenants.Caller, name string) (*sdk.Rollout, error) {
	if err := s.Tenants.RevokeSecret(ctx, caller, name); err != nil {
		return nil, err
	}
	return s.rollout(ctx, caller.TenantID, tenants.Affected{}, rolloutWait)
}

// Narrow adds a limit to one session. Whoever may end a session may narrow it.
func (s *Service) Narrow(ctx context.Context, caller *tenants.Caller, id string, source []byte) (*sdk.Rollout, error) {
	row, err := s.find(ctx, caller, sdk.ActionSessionsDelete, id)
	if err != nil {
		return nil, err
	}
	parsed, err := tenants.ParseLimit("narrow", source)
	if err != nil {
		return nil, err
	}
	affected := tenants.Affected{SessionID: row.ID}
	err = s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		row, errRow := store.Get[session](tx, store.ByID(id), store.ForUpdate)
		saved, err := tenants.SaveNarrowing(tx, caller, id, parsed)
		if err := cmp.Or(errLock, errRow, err); err != nil {
			return err
		} else if row.Narrowings = saved.Number; !row.live() {
			return row.requireRunning()
		} else if row.Narrowings > maxNarrowings {
			return problem.New(sdk.CodeConflict, "a session has at most %d narrowings", maxNarrowings)
		}
		deed := row.deed(caller, "session.narrow", map[string]any{"digest": saved.Digest, "document": json.RawMessage(saved.Canonical)})
		deed.Policy = saved.Layer().Name
		s.Evidence.Note(tx, deed)
		return cmp.Or(store.Write(tx, row, "narrowings"), s.RulesChanged(tx, affected))
	})
	if err != nil {
		return nil, err
	}
	return s.rollout(ctx, row.TenantID, affected, rolloutWait)
}

// Repin moves a running task to its policy's current revision. That can widen it, so it takes a person.
func (s *Service) Repin(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Rollout, error) {
	affected := tenants.Affected{TaskID: id}
	_, err := tenants.Administer(ctx, s.Tenants, caller, sdk.ActionAccessWrite, tenants.Change{Type: "task.repin", TaskID: id}, func(tx *store.Tx) (*sdk.Policy, error) {
		own, err := findTask(tx, caller, id)
		if err != nil {
			return nil, err
		} else if own.EndedAt != nil || own.Policy == "" {
			return nil, problem.New(sdk.CodeConflict, "the task has ended, or has no policy")
		}
		current, err := tenants.FindRevision(tx, own.Policy)
		if err != nil {
			return nil, err
		}
		pinned, errPinned := tenants.FindRevision(tx, tenants.Label(own.Policy, own.PolicyRevision))
		if errPinned != nil {
			return nil, errPinned
		} else if pinned.Tier != current.Tier {
			return nil, problem.New(sdk.CodeConflict, "the policy's tier has changed, which a running task cannot follow")
		}
		if err := s.passRepin(tx, caller, own, pinned, current); err != nil {
			return nil, err
		}
		own.PolicyRevision = current.Number
		parsed, errParsed := current.Compiled()
		_, err = store.Change[session](tx, store.Set{"policy_revision": current.Number, "audit_mode": errParsed == nil && parsed.Audits()},
			isLive, inTask(id), store.Where("policy = ?", own.Policy))
		return &sdk.Policy{Name: current.Layer().Name}, cmp.Or(errParsed, err, s.RulesChanged(tx, affected), store.Write(tx, own, "policy_revision"))
	})
	if err != nil {
		return nil, err
	}
	return s.rollout(ctx, caller.TenantID, affected, rolloutWait)
}

// Layers returns the revisions that a session's requests have to pass. For one that has ended, that is the one it ran under.
func (s *Service) Layers(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Page[sdk.Policy], error) {
	row, err := s.find(ctx, caller, sdk.ActionPoliciesRead, id)
	if err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (_ *sdk.Page[sdk.Policy], err error) {
		layers, page := []wire.Layer{{Name: row.policyLabel()}}, &sdk.Page[sdk.Policy]{}
		if row.live() {
			layers, _, err = row.layers(tx)
		}
		for _, layer := range layers {
			found, err := store.Show(tenants.FindRevision(tx, layer.Name))
			if err != nil {
				return nil, err
			}
			page.Items = append(page.Items, *found)
		}
		return page, err
	})
}
