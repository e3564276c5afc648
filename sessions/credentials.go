package sessions

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// entitlement is a credential, or else the way to mint one once the transaction is over.
type entitlement struct {
	wire.Credential
	mint func(context.Context) (wire.Credential, error)
}

// Credential returns a secret's value, if the session may use it at this moment.
// It fails if the worker's rules are behind, whose hosts could be the old value's.
func (s *Service) Credential(ctx context.Context, workerID string, request wire.CredentialRequest) (wire.Credential, error) {
	check := func() (entitlement, error) {
		return forWorker(ctx, s, workerID, request.Ref, func(tx *store.Tx, row *session) (entitlement, error) { return s.entitlementOf(tx, row, request) })
	}
	entitled, err := check()
	if err != nil || entitled.mint == nil {
		return entitled.Credential, err
	}
	minted, errMint := entitled.mint(ctx)
	// The secret may have been rotated or revoked meanwhile.
	if _, err := check(); err != nil {
		return wire.Credential{}, err
	}
	return minted, errMint
}

func (s *Service) entitlementOf(tx *store.Tx, row *session, request wire.CredentialRequest) (e entitlement, _ error) {
	rules, errRules := s.rulesOf(tx, row)
	stored, errSecrets := tenants.SecretsFor(tx, row.secretNames(), row.RunID)
	wanted, err := store.Aggregate[session, int64](tx, "rules_wanted", store.ByID(row.ID))
	if err := cmp.Or(errRules, errSecrets, err); err != nil {
		return e, err
	} else if wanted != request.Revision {
		return e, wire.Errorf(wire.CodeStaleRules, "the rules have changed")
	} else if credential, found, err := s.injectedCredential(tx, row, request.Name); found || err != nil {
		return entitlement{Credential: credential}, err
	}
	i := slices.IndexFunc(stored, func(secret tenants.Secret) bool { return secret.Name == request.Name })
	if i < 0 || !slices.ContainsFunc(rules.Secrets, func(secret wire.Secret) bool { return secret.Name == request.Name && !secret.Revoked }) {
		return e, wire.Errorf(wire.CodePermissionDenied, "the session may not use this secret")
	}
	secret := &stored[i]
	value, err := s.Tenants.OpenSecret(tx, secret)
	switch e.Lifetime = time.Hour; {
	case err != nil:
	case secret.Kind == sdk.SecretAWS:
		e.AWS = secret.AWSKey(value)
	case row.RunID != "": // nothing is minted for an assurance run, whose value is a stand-in
		e.Value = value
	case secret.IsMinted():
		e.mint = func(ctx context.Context) (wire.Credential, error) {
			return s.Tenants.MintToken(ctx, secret, value, row.draft)
		}
	case secret.Kind == sdk.SecretIdentity:
		e.Lifetime = tenants.IdentityLifetime / 2
		e.Value, err = s.Tenants.MintIdentity(tx, row.IdentityID, value, map[string]any{
			"tenant_id": row.TenantID, "task_id": row.TaskID, "session_id": row.ID, "purpose": row.Purpose, "customer": row.Customer,
			"policy": row.Policy, "tier": row.Tier,
		})
	default:
		e.Value = value
	}
	return e, err
}

// addAWSVariables sets what stock clients read, unless the policy has. They are for the
// secret that it puts in AWS_ACCESS_KEY_ID, or else for its first of that kind.
func addAWSVariables(env map[string]string, uses []policy.SecretUse, stored []tenants.Secret) {
	const keyID = "AWS_ACCESS_KEY_ID"
	for _, use := range uses {
		i := slices.IndexFunc(stored, func(secret tenants.Secret) bool { return secret.Name == use.Name && secret.RevokedAt == nil })
		if i < 0 || stored[i].AWSScope() == nil || (env[keyID] != "" && use.Env != keyID) {
			continue
		}
		defaults := map[string]string{keyID: stored[i].Placeholder, "AWS_SECRET_ACCESS_KEY": "bulkhead-signs-outside-the-sandbox", "AWS_EC2_METADATA_DISABLED": "true"}
		if regions := stored[i].AWSScope().Regions; len(regions) > 0 {
			defaults["AWS_REGION"], defaults["AWS_DEFAULT_REGION"] = regions[0], regions[0]
		}
		for name, value := range defaults {
			env[name] = cmp.Or(env[name], value)
		}
	}
}
