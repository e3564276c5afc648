package sessions

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// rolloutWait is how long a caller waits for workers to confirm a change.
const rolloutWait = 10 * time.Second

// affectedBy includes a session that has ended, until its worker has confirmed that.
func affectedBy(tenantID string, a tenants.Affected) []store.Clause {
	return []store.Clause{
		store.Where("id IN (SELECT session_id FROM reservations WHERE tenant_id = ?)", tenantID),
		store.If(a.Policy != "", store.Where("policy = ?", a.Policy)),
		store.If(a.TaskID != "", inTask(a.TaskID)), store.If(a.SessionID != "", store.ByID(a.SessionID)),
	}
}

// isBehind leaves out a session that is known to be cut off. It fetches its rules when it is released.
var isBehind = store.Where("rules_applied < rules_wanted AND (quarantined_at IS NULL OR unconfirmed)")

// RulesChanged has workers fetch their sessions' rules again, once tx commits. The
// tenant must be locked, so that no session is admitted in between.
func (s *Service) RulesChanged(tx *store.Tx, affected tenants.Affected) error {
	changed, err := store.Change[session](tx, store.Set{"rules_wanted": store.Expr("rules_wanted + 1")}, affectedBy(tx.TenantID(), affected)...)
	if changed > 0 {
		tx.OnCommit(func() { go s.push(tx.TenantID(), affected) })
	}
	return err
}

// push spares the wait for each worker's next sync, which makes good whatever this misses.
func (s *Service) push(tenantID string, affected tenants.Affected) {
	ctx := context.Background()
	// A session that is starting is told by its create.
	rows, _ := s.listRows(ctx, store.Tenant(tenantID), append(affectedBy(tenantID, affected), isBehind, store.Where("state = ?", sdk.StateRunning))...)
	s.convergeAll(ctx, rows)
}

// rollout says which sessions have yet to confirm what is wanted of them now, waiting for them up to patience.
func (s *Service) rollout(ctx context.Context, tenantID string, affected tenants.Affected, patience time.Duration) (*sdk.Rollout, error) {
	type progress struct {
		ID                        string
		RulesWanted, RulesApplied int64
	}
	var wanted map[string]int64
	for pause, deadline := time.Millisecond, time.Now().Add(patience); ; pause = min(2*pause, 100*time.Millisecond) {
		behind, err := store.View(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) ([]progress, error) {
			return store.Aggregate[session, []progress](tx, "id, rules_wanted, rules_applied", append(affectedBy(tenantID, affected), isBehind, store.OrderBy("id"))...)
		})
		if wanted == nil {
			wanted = map[string]int64{}
			for _, row := range behind {
				wanted[row.ID] = row.RulesWanted
			}
		}
		rollout := &sdk.Rollout{}
		for _, row := range behind {
			if row.RulesApplied < wanted[row.ID] && len(rollout.Pending) < 100 {
				rollout.Pending = append(rollout.Pending, row.ID)
			}
		}
		if rollout.Applied = rollout.Pending == nil; err != nil || rollout.Applied || ctx.Err() != nil || time.Now().After(deadline) {
			return rollout, err
		}
		time.Sleep(pause)
	}
}

// observeEgress takes in what a worker enforces and what its session has spent. The row is locked.
func (s *Service) observeEgress(tx *store.Tx, row *session, seen wire.Observation) (err error) {
	if !row.egressChangedBy(seen) {
		return nil
	}
	more := seen.Spent.Minus(row.spent())
	if used := (tenants.Counts{BytesOut: more.BytesOut, TokensIn: more.TokensIn, TokensOut: more.TokensOut}); used != (tenants.Counts{}) {
		_, errTask := lockTask(tx, row.TaskID) // before its usage, as when a session ends
		err = cmp.Or(errTask, s.Tenants.AddUsage(tx, row.Holder, time.Now(), used))
	}
	row.RulesApplied = min(max(row.RulesApplied, seen.Rules), row.RulesWanted)
	row.SpentRequests, row.SpentBytes = row.SpentRequests+more.Requests, row.SpentBytes+more.BytesOut
	row.SpentTokensIn, row.SpentTokensOut = row.SpentTokensIn+more.TokensIn, row.SpentTokensOut+more.TokensOut
	return cmp.Or(err, store.Write(tx, row, "rules_applied", "spent_requests", "spent_bytes", "spent_tokens_in", "spent_tokens_out"))
}

func (s *session) spent() wire.Spent {
	return wire.Spent{Requests: s.SpentRequests, BytesOut: s.SpentBytes, TokensIn: s.SpentTokensIn, TokensOut: s.SpentTokensOut}
}

func (s *session) egressChangedBy(seen wire.Observation) bool {
	return seen.Rules > s.RulesApplied || seen.Spent.Minus(s.spent()) != wire.Spent{}
}

// Mark puts marks on a session's task, and returns once all of its sessions enforce them.
func (s *Service) Mark(ctx context.Context, workerID string, request wire.MarkRequest) error {
	row, err := s.held(ctx, workerID, request.Ref)
	if err != nil {
		return err
	}
	affected := tenants.Affected{TaskID: row.TaskID}
	err = s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		own, err := store.Get[task](tx, store.ByID(row.TaskID))
		if err := cmp.Or(errLock, err); err != nil {
			return err
		}
		had := len(own.Marks)
		if own.Marks = union(own.Marks, request.Marks); len(own.Marks) == had {
			return nil
		}
		return cmp.Or(s.RulesChanged(tx, affected), store.Write(tx, own, "marks"),
			s.Evidence.Append(tx, row.draft("task.mark", sdk.OutcomeSucceeded, map[string][]string{"marks": request.Marks})))
	})
	if err != nil {
		return err
	}
	rollout, err := s.rollout(ctx, row.TenantID, affected, rolloutWait)
	if err == nil && !rollout.Applied {
		err = wire.Errorf(wire.CodeUnavailable, "not every session of the task has confirmed its marks")
	}
	return err
}
