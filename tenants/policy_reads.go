package tenants

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

var withoutDocuments = store.Without("source, canonical")

// ListPolicies returns a page of current revisions.
func (s *Service) ListPolicies(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.Policy], error) {
	return Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*sdk.Page[sdk.Policy], error) {
		return store.Page[Revision](tx, paging, isPolicy, withoutDocuments)
	})
}

// ListRevisions returns a page of one policy's revisions, even after it was deleted.
func (s *Service) ListRevisions(ctx context.Context, caller *Caller, name string, paging store.Paging) (*sdk.Page[sdk.Policy], error) {
	return Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*sdk.Page[sdk.Policy], error) {
		first, err := FindRevision(tx, Label(name, 1))
		if err != nil {
			return nil, err
		}
		return store.Page[Revision](tx, paging, named(first.Name), withoutDocuments)
	})
}

// ListCeilings returns both, with their documents.
func (s *Service) ListCeilings(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.Policy], error) {
	return Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*sdk.Page[sdk.Policy], error) {
		return store.Page[Revision](tx, paging, areCeilings)
	})
}

// CheckPolicy says what saving a document would mean. Unlike a lint of the file
// alone, it knows where each secret can go.
func (s *Service) CheckPolicy(ctx context.Context, caller *Caller, name string, source []byte) (*sdk.PolicyCheck, error) {
	if err := cmp.Or(caller.Require(sdk.ActionPoliciesRead), checkPlainName(name)); err != nil {
		return nil, err
	}
	parsed, err := Parse(name, append([]byte{}, source...))
	if err != nil {
		return nil, err
	}
	hosts := map[string][]string{}
	before, err := store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*policy.Policy, error) {
		stored, errSecrets := store.List[Secret](tx, notRevoked)
		for _, secret := range stored {
			hosts[secret.Name] = secret.Settings.Hosts
		}
		before, err := currentPolicy(tx, name)
		return before, cmp.Or(errSecrets, err)
	})
	if err != nil {
		return nil, err
	}
	findings, changes := policy.LintWithSecrets(parsed.Policy, hosts), policy.Diff(cmp.Or(before, policy.Default), parsed.Policy)
	check := &sdk.PolicyCheck{
		Digest: parsed.Digest(), Risky: policy.Risky(findings), Widens: changes.Widens, Findings: []sdk.PolicyFinding{}, Changes: []sdk.PolicyChange{},
	}
	for _, use := range parsed.Secrets {
		if _, exists := hosts[use.Name]; !exists {
			findings = append(findings, policy.Finding{
				Severity: policy.SeverityAdvice, Code: "missing_secret", Message: fmt.Sprintf("there is no secret %q yet, so no session can start", use.Name),
			})
		}
	}
	for _, finding := range findings {
		check.Findings = append(check.Findings, sdk.PolicyFinding(finding))
	}
	for _, change := range changes.Items {
		check.Changes = append(check.Changes, sdk.PolicyChange(change))
	}
	return check, nil
}
