package tenants

import (
	"cmp"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// latch is as much of a kill as this layer needs. The session layer writes them.
type latch struct {
	store.Owned
	ID, Scope, Target string
}

func (latch) TableName() string { return "kills" }

// Killed is the refusal of whatever a latch blocks.
func Killed(killID, scope, target string) error {
	return problem.New(sdk.CodeKilled, "the kill %s of %s holds until a person lifts it", killID, strings.TrimSpace(scope+" "+target))
}

func identityLatch(tx *store.Tx, identityID string) (refusal, _ error) {
	found, err := store.Maybe[latch](tx, store.Where("latched AND scope = ? AND target = ?", sdk.KillIdentity, identityID))
	if found == nil {
		return nil, err
	}
	return Killed(found.ID, found.Scope, found.Target), nil
}

// IdentityToKill returns the ID of a member, or of a service account with that ID or name.
// Shutting a person out takes another, who is an owner, so a tenant always keeps one.
func IdentityToKill(tx *store.Tx, caller *Caller, idOrName string) (string, error) {
	if !strings.HasPrefix(idOrName, "per_") {
		account, err := findNamed[serviceAccount](tx, "identity", idOrName)
		if err != nil {
			return "", err
		}
		return account.ID, nil
	}
	if _, err := store.Find[member](tx, "identity", idOrName); err != nil {
		return "", err
	} else if idOrName == caller.ID {
		return "", problem.New(sdk.CodeConflict, "you could not lift a kill of yourself; another owner can make it")
	}
	// Two owners who kill each other at once must not both succeed.
	if refusal, err := identityLatch(tx, caller.ID); refusal != nil || err != nil {
		return "", cmp.Or(err, refusal)
	}
	return idOrName, caller.Require(sdk.ActionKillsLift)
}

// RevokeTokens deletes the task tokens that match, and makes every caller authenticate afresh.
func (s *Service) RevokeTokens(tx *store.Tx, matching store.Clause) (int64, error) {
	s.accessChanged(tx)
	return store.Delete[taskToken](tx, matching)
}

// AccessRestored makes a lifted latch apply to the next request.
func (s *Service) AccessRestored(tx *store.Tx) { s.accessChanged(tx) }

// All returns every tenant's ID.
func All(tx *store.Tx) ([]string, error) {
	return store.Aggregate[tenant, []string](tx, "id", store.OrderBy("id"))
}
