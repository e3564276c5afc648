package assurance

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	maxClaims = 50
	// scheduleRetry follows a scheduled run that was interrupted.
	scheduleRetry = 15 * time.Minute
)

type claim struct {
	store.Owned
	ID                            string `gorm:"primaryKey"`
	Name, Policy, Template, Owner string
	Digest, Source, SavedBy       string
	SavedAt                       time.Time
	// DueAt is nil unless it has a schedule.
	DueAt *time.Time
}

// View implements store.Listed.
func (c claim) View() (string, sdk.Claim) {
	return c.ID, sdk.Claim{
		Name: c.Name, Owner: c.Owner, Policy: c.Policy, Template: c.Template, Digest: c.Digest, Document: c.Source, SavedBy: c.SavedBy, SavedAt: c.SavedAt, NextRunAt: c.DueAt,
	}
}

func named(name string) store.Clause { return store.Where("name = ?", name) }

func findClaim(tx *store.Tx, name string) (found *claim, err error) {
	if policy.StoredName.MatchString(name) {
		found, err = store.Maybe[claim](tx, named(name))
	}
	if found == nil {
		return nil, cmp.Or(err, error(problem.NotFound("claim")))
	}
	return found, nil
}

func claimsOn(tx *store.Tx, policyName, template string) ([]claim, error) {
	if !policy.StoredName.MatchString(policyName) {
		return nil, nil
	}
	return store.List[claim](tx, store.Where("policy = ? AND template = ?", policyName, template), store.OrderBy("name"))
}

// PutClaim takes an owner, since a release gate is only as strict as its claims.
func (s *Service) PutClaim(ctx context.Context, caller *tenants.Caller, name string, source []byte) (*sdk.Claim, error) {
	parsed, err := parseClaim("claim", source)
	switch err := cmp.Or(caller.Require(sdk.ActionAccessWrite), err); {
	case err != nil:
		return nil, err
	case !policy.StoredName.MatchString(name):
		return nil, problem.Invalid("name", "%.100q must be 1 to 63 letters, digits and _ . -", name)
	case parsed.Policy == "":
		return nil, problem.Invalid("claim", "a stored claim names its policy; add `policy:`")
	case !utf8.Valid(source) || strings.Contains(string(source), "\x00"):
		source = parsed.YAML()
	}
	row := &claim{
		ID: ids.New("clm"), Name: name, Policy: parsed.Policy, Template: parsed.Template, Owner: parsed.Owner, Digest: parsed.Digest(), Source: string(source),
		SavedBy: caller.ID, SavedAt: store.Now(),
	}
	if parsed.EveryHours > 0 {
		row.DueAt = &row.SavedAt
	}
	if _, err := store.View(ctx, s.db, caller.Scope(), func(tx *store.Tx) (*subject, error) {
		return s.resolve(tx, sdk.RunRequest{ClaimDocument: row.Source}, "")
	}); err != nil {
		return nil, err
	}
	return tenants.Administer(ctx, s.Tenants, caller, sdk.ActionAccessWrite, tenants.Change{Type: "claim.put", Request: parsed}, func(tx *store.Tx) (*sdk.Claim, error) {
		old, err := store.Maybe[claim](tx, named(name))
		if old != nil && old.Digest != row.Digest {
			err = s.passLoosening(tx, caller, old, "replace", row.Source)
		}
		if err != nil {
			return nil, err
		}
		return store.Show(row, s.keepOpen(tx, row.Policy, row.Template, func() error {
			_, err := store.Delete[claim](tx, named(name))
			return cmp.Or(err, store.RequireRoom[claim](tx, "claims", maxClaims), store.Insert(tx, row))
		}))
	})
}

// passLoosening puts the gates on widening before a change that can open a release gate.
func (s *Service) passLoosening(tx *store.Tx, caller *tenants.Caller, old *claim, verb, shown string) error {
	layers, errLayers := tenants.CeilingLayers(tx)
	current, err := tenants.CurrentRevision(tx, old.Policy)
	if current != nil {
		layers = append(layers, current.Layer())
	}
	if err := cmp.Or(errLayers, err); err != nil {
		return err
	}
	return s.Tenants.Pass(tx, caller, tenants.Step{
		Act: policy.Act{Kind: policy.StepWiden}, Layers: layers, Body: []byte(shown), Hidden: old.Digest,
		Action: sdk.Action{Summary: verb + " the claim " + old.Name + " on " + old.Policy},
	})
}

// GetClaim returns a stored claim.
func (s *Service) GetClaim(ctx context.Context, caller *tenants.Caller, name string) (*sdk.Claim, error) {
	return store.Show(read(ctx, s, caller, func(tx *store.Tx) (*claim, error) { return findClaim(tx, name) }))
}

// ListClaims returns a page of claims, without their documents.
func (s *Service) ListClaims(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Claim], error) {
	return read(ctx, s, caller, func(tx *store.Tx) (*sdk.Page[sdk.Claim], error) {
		return store.Page[claim](tx, paging, store.Without("source"))
	})
}

// DeleteClaim leaves its reports.
func (s *Service) DeleteClaim(ctx context.Context, caller *tenants.Caller, name string) error {
	_, err := tenants.Administer(ctx, s.Tenants, caller, sdk.ActionAccessWrite, tenants.Change{Type: "claim.delete", Name: name}, func(tx *store.Tx) (int64, error) {
		old, err := findClaim(tx, name)
		if err == nil {
			err = s.passLoosening(tx, caller, old, "delete", old.Source)
		}
		if err != nil {
			return 0, err
		}
		return store.Delete[claim](tx, named(name))
	})
	return err
}

// startDue passes over a tenant that has a run under way, until that has ended.
func (s *Service) startDue(ctx context.Context) error {
	due, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]claim, error) {
		return store.List[claim](tx, store.Where("due_at <= ? AND tenant_id NOT IN (SELECT tenant_id FROM runs WHERE is_open AND running)", store.Now()), store.OrderBy("due_at"), store.Limit(1))
	})
	for _, c := range due {
		err = errors.Join(err, s.startScheduled(ctx, c))
	}
	return err
}

func (s *Service) startScheduled(ctx context.Context, c claim) error {
	parsed, errParse := parseClaim("claim", []byte(c.Source))
	next := store.Now().Add(time.Duration(max(cmp.Or(parsed, &policy.Claim{}).EveryHours, 1)) * time.Hour)
	// Of several servers, the one that moves the time on starts the run.
	taken, err := store.Commit(ctx, s.db, store.Tenant(c.TenantID), func(tx *store.Tx) (int64, error) {
		return store.Change[claim](tx, store.Set{"due_at": next}, store.ByID(c.ID), store.Where("due_at <= ?", store.Now()))
	})
	if taken == 0 {
		return err
	}
	actor, err := s.Tenants.ActFor(ctx, c.TenantID, c.SavedBy, ids.New("run"))
	if err = cmp.Or(errParse, err); err == nil {
		_, err = s.start(ctx, actor, actor, sdk.RunRequest{Claim: c.Name}, store.Attempt{})
	}
	if refusal, refused := errors.AsType[*sdk.Problem](err); refused {
		// Nobody is waiting for the answer, so it goes where webhooks will find it.
		return s.Tenants.Evidence.Record(ctx, c.TenantID, evidence.NewDraft(recordReport, sdk.OutcomeFailed,
			map[string]any{"claim": c.Name, "policy": c.Policy, "passed": false, "not_started": refusal.Detail}))
	}
	return err
}
