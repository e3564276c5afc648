package assurance

import (
	"cmp"
	"context"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// maxRecorded is how many of a session's decisions are looked at.
const maxRecorded = 5000

// Draft writes a claim out: the examples and near misses of its policy, and the requests of recorded sessions.
func (s *Service) Draft(ctx context.Context, caller *tenants.Caller, from sdk.ClaimDraftRequest) (*sdk.ClaimDraft, error) {
	request := sdk.RunRequest{Policy: from.Policy, PolicyDocument: from.PolicyDocument, ClaimDocument: from.ClaimDocument}
	for _, id := range from.SessionIDs {
		session, err := s.Sessions.Get(ctx, caller, id)
		if err != nil {
			return nil, err
		} else if request.Policy+request.PolicyDocument+request.ClaimDocument != "" {
			continue
		} else if policy.StoredName.MatchString(session.Policy) {
			request.Policy = session.Policy
		} else if inline, err := s.Sessions.GetPolicy(ctx, caller, session.Policy); err != nil {
			return nil, err
		} else {
			request.PolicyDocument = inline.Document
		}
	}
	b, err := read(ctx, s, caller, func(tx *store.Tx) (*subject, error) { return s.resolve(tx, request, cmp.Or(caller.Name, caller.ID)) })
	if err != nil {
		return nil, err
	}
	c := b.Claim
	c.Policy, c.Exclusions = b.envelope.Policy, b.claim.Exclusions
	c.Permitted, c.Prohibited = append(c.Permitted, b.Examples.Permitted...), append(c.Prohibited, b.Examples.Prohibited...)
	for _, id := range from.SessionIDs {
		requests, err := s.recorded(ctx, caller.TenantID, id)
		if err != nil {
			return nil, err
		}
		c.AddRecorded(id, requests)
	}
	return &sdk.ClaimDraft{Document: string(c.YAML())}, nil
}

func (s *Service) recorded(ctx context.Context, tenantID, sessionID string) (requests []policy.Recorded, _ error) {
	for record, err := range s.Tenants.Evidence.All(ctx, tenantID, sdk.RecordFilter{SessionID: sessionID, Types: []string{"egress.request,egress.connect"}}) {
		if err != nil || len(requests) == maxRecorded {
			return requests, err
		}
		if decided := render.Detail[render.Decided](record.Record); decided.ByPolicy() && !decided.Truncated {
			secret, _, _ := strings.Cut(decided.Secret, ",")
			requests = append(requests, policy.Recorded{Observed: decided.Observed, Secret: secret, Released: decided.Released})
		}
	}
	return requests, nil
}
