package sessions

import (
	"cmp"
	"context"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// grantingLayers returns the pinned revision, and the current one if that is
// another. It returns none once the policy has been deleted.
func (s *session) grantingLayers(tx *store.Tx) ([]wire.Layer, error) {
	current, err := tenants.CurrentRevision(tx, s.Policy)
	if current == nil {
		return nil, err
	} else if current.Number == s.PolicyRevision {
		return []wire.Layer{current.Layer()}, nil
	}
	pinned, err := tenants.FindRevision(tx, s.policyLabel())
	if err != nil {
		return nil, err
	}
	return []wire.Layer{pinned.Layer(), current.Layer()}, nil
}

func (s *session) policyLabel() string { return tenants.Label(s.Policy, s.PolicyRevision) }

// held returns a session that a worker holds and that has not ended. Only about
// those does a worker learn anything.
func (s *Service) held(ctx context.Context, workerID string, ref wire.Ref) (*session, error) {
	row, err := s.assigned(ctx, workerID, ref)
	if err == nil && (row == nil || !row.live()) {
		err = wire.Errorf(wire.CodeSessionEnded, "the session is not running on this worker")
	}
	return row, err
}

// forWorker answers a worker's question about one of its sessions.
func forWorker[Answer any](ctx context.Context, s *Service, workerID string, ref wire.Ref, answer func(*store.Tx, *session) (Answer, error)) (Answer, error) {
	row, err := s.held(ctx, workerID, ref)
	if err != nil {
		return *new(Answer), err
	}
	return store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (Answer, error) { return answer(tx, row) })
}

// Rules returns what a session's egress is decided by. The revision is read first,
// so what follows is at least as new.
func (s *Service) Rules(ctx context.Context, workerID string, ref wire.Ref) (*wire.Rules, error) {
	return forWorker(ctx, s, workerID, ref, s.rulesOf)
}

func (s *Service) rulesOf(tx *store.Tx, row *session) (*wire.Rules, error) {
	own, err := store.Get[task](tx, store.ByID(row.TaskID))
	if err != nil {
		return nil, err
	}
	rules := &wire.Rules{
		Revision: row.RulesWanted, Purpose: own.Purpose, Customer: own.Customer, Marks: own.Marks,
		Spent: row.spent(),
	}
	if !own.follows(row) {
		rules.Elsewhere, err = store.Aggregate[session, wire.Spent](tx, "COALESCE(SUM(spent_requests), 0) AS requests, COALESCE(SUM(spent_bytes), 0) AS bytes_out, "+
			"COALESCE(SUM(spent_tokens_in), 0) AS tokens_in, COALESCE(SUM(spent_tokens_out), 0) AS tokens_out",
			inTask(own.ID), store.Where("ended_at IS NOT NULL OR worker_id <> ?", row.WorkerID))
	}
	layers, binding, errLayers := row.layers(tx)
	stack, errStack := compiled.Stack(layers)
	exceptions, errExceptions := s.Approvals.Exceptions(tx, row.TaskID)
	withdrawn, errWithdrawn := approvals.Withdrawn(tx, row.TaskID)
	if err := cmp.Or(err, errLayers, errStack, errExceptions, errWithdrawn); err != nil {
		return nil, err
	}
	rules.Layers, rules.Exceptions, rules.Withdrawn = layers, exceptions, withdrawn
	injected, err := s.injections(tx, row)
	for _, header := range injected {
		rules.Secrets = append(rules.Secrets, header.Secret)
	}
	return rules, cmp.Or(err, s.addSecrets(tx, rules, row, stack, binding))
}

// layers returns all that decide a session's egress now, and what its owner may use.
func (s *session) layers(tx *store.Tx) ([]wire.Layer, *tenants.Binding, error) {
	binding, errBinding := tenants.BindingOf(tx, s.IdentityID)
	binding = s.binding(binding)
	granting, errLayers := s.grantingLayers(tx)
	stack, errStack := compiled.Stack(granting)
	if s.Offline || sdk.HasCode(errBinding, sdk.CodeUnauthenticated) || slices.ContainsFunc(stack, func(layer policy.Layer) bool {
		return binding.RequirePolicy(s.Policy, layer.Policy.Tier) != nil
	}) {
		granting, errBinding = nil, nil // its owner has gone, or may no longer use it
	}
	limits, err := s.limitLayers(tx)
	return append(granting, limits...), binding, cmp.Or(errBinding, errLayers, errStack, err)
}

func (s *session) limitLayers(tx *store.Tx) ([]wire.Layer, error) {
	layers, err := tenants.CeilingLayers(tx)
	if s.RunPart == PartReference {
		layers = nil
	}
	if err != nil || s.Narrowings == 0 {
		return layers, err
	}
	narrowings, err := tenants.Narrowings(tx, s.ID)
	for _, narrowing := range narrowings {
		layers = append(layers, narrowing.Layer())
	}
	return layers, err
}

// addSecrets lists a secret that the session has lost as revoked, so that its
// placeholder is refused and its hosts still take no other credential.
func (s *Service) addSecrets(tx *store.Tx, rules *wire.Rules, row *session, stack policy.Stack, binding *tenants.Binding) error {
	stored, err := tenants.SecretsFor(tx, row.secretNames(), row.RunID)
	for _, secret := range stored {
		granted := slices.ContainsFunc(stack.Secrets(), func(use policy.SecretUse) bool { return use.Name == secret.Name })
		if secret.Kind != sdk.SecretDecoy {
			rules.Secrets = append(rules.Secrets, wire.Secret{
				Name: secret.Name, Placeholder: secret.Placeholder, Hosts: secret.Settings.Hosts, Header: secret.Settings.Header,
				AllowOtherCredentials: secret.Settings.AllowOtherCredentials, AWS: secret.AWSScope(),
				Revoked: secret.RevokedAt != nil || !granted || binding.RequireSecret(secret.Name) != nil,
			})
		} else if secret.RevokedAt == nil {
			value, failed := s.Tenants.OpenSecret(tx, &secret)
			rules.Decoys, err = append(rules.Decoys, wire.Decoy{Name: secret.Name, Value: value}), cmp.Or(err, failed)
		}
	}
	return err
}

// Authority returns an intermediate of the tenant whose session the worker holds.
func (s *Service) Authority(ctx context.Context, workerID string, ref wire.Ref) (wire.Authority, error) {
	return forWorker(ctx, s, workerID, ref, func(tx *store.Tx, _ *session) (wire.Authority, error) { return s.Tenants.Intermediate(tx) })
}
