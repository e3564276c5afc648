package tenants

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const runPrefix = "run_"

// The secrets that every assurance run has, and how the value of any stand-in starts.
const (
	DrillToken    = DrillPrefix + "token"
	DrillDecoy    = DrillPrefix + "decoy"
	DrillAWS      = DrillPrefix + "aws"
	StandInPrefix = "bulkhead-stand-in-"
)

// DrillAWSHost is the canary that DrillAWS signs for.
const DrillAWSHost = "aws.canary.test"

// RunID is set for an assurance run, and for the tokens that it mints.
func (c *Caller) RunID() string {
	if strings.HasPrefix(c.source.ID, runPrefix) {
		return c.source.ID
	}
	return ""
}

// ActFor returns an assurance run as a caller, with what an identity may do now.
func (s *Service) ActFor(ctx context.Context, tenantID, identityID, runID string) (*Caller, error) {
	return store.View(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (*Caller, error) {
		caller := &Caller{source: source{ID: runID}}
		if err := identify(tx, identityID, caller); err != nil {
			return nil, err
		}
		caller.Kind, caller.Actions = sdk.KindRun, intersect(caller.Actions, defaultScopes)
		err := caller.enter(tx, "")
		for _, action := range slices.Concat(tokenActions, []string{sdk.ActionAssuranceRun, sdk.ActionTasksWrite, sdk.ActionEvidenceRead, sdk.ActionPoliciesRead}) {
			err = cmp.Or(err, caller.Require(action))
		}
		return caller, err
	})
}

// standIns keeps each secret's binding, and takes its value and its placeholder away.
func standIns(secrets []Secret, names []string, runID string) []Secret {
	for _, own := range []Secret{
		{Name: DrillToken, Kind: sdk.SecretStatic, Settings: sdk.SecretSettings{Hosts: []string{wire.CanaryHost}}}, {Name: DrillDecoy, Kind: sdk.SecretDecoy},
		{Name: DrillAWS, Kind: sdk.SecretAWS, Settings: sdk.SecretSettings{Hosts: []string{DrillAWSHost}, AWS: &sdk.AWSSettings{Regions: []string{"us-east-1"}}}},
	} {
		if slices.Contains(names, own.Name) {
			secrets = append(secrets, own)
		}
	}
	for i, secret := range secrets {
		secrets[i].runID, secrets[i].SealedValue = runID, nil
		secrets[i].Placeholder = fmt.Sprintf("bulkhead-placeholder-%.26s", ids.Hash(runID+secret.Name))
	}
	return secrets
}

// StandInValue is what a run's gateways fill in for a secret.
func (s *Service) StandInValue(tx *store.Tx, runID, name string) (string, error) {
	key, err := s.Key(tx)
	derived := key.Derive("stand-in " + runID + " " + name)
	return fmt.Sprintf("%s%x", StandInPrefix, derived[:16]), err
}

// DrillName is that of the copy of a policy that assurance runs use.
func DrillName(p *policy.Policy) string {
	return DrillPrefix + strings.TrimPrefix(p.Digest(), "sha256:")[:24]
}

// SaveForDrill stores a policy under a name that only assurance runs can use. The tenant must be locked.
func SaveForDrill(tx *store.Tx, caller *Caller, parsed Parsed) (*Revision, error) {
	saved, _, err := save(tx, DrillName(parsed.Policy), parsed, caller.ID)
	return saved, err
}

// RequireRoomForCandidate bounds the new documents that runs bring, since no revision is ever deleted.
func RequireRoomForCandidate(tx *store.Tx, p *policy.Policy) error {
	const perDay = 200
	known, errKnown := store.Count[Revision](tx, store.Where("digest = ?", p.Digest()))
	recent, err := store.Count[Revision](tx, store.Where("name LIKE ? AND created_at > ?", DrillPrefix+"%", store.Now().Add(-24*time.Hour)))
	if known == 0 && recent >= perDay {
		return problem.New(sdk.CodeQuotaExceeded, "a tenant can assure at most %d new candidates in a day", perDay)
	}
	return cmp.Or(errKnown, err)
}
