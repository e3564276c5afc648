// Package approvals keeps the actions that wait for people: it merges identical
// ones, counts votes against quorums, and releases each approval at most once.
//
// Every change takes the tenant's lock, as a kill and a change of policy do. So
// whichever of those comes before a release wins.
package approvals

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Footing is what a session's approvals rest on at this moment.
type Footing struct {
	// Basis names its epoch and the revisions in force.
	Basis string
	// Stopped says why it is not running, if it is not.
	Stopped string
	// TaskEnds is in the past once the task has ended.
	TaskEnds time.Time
}

// Service is the approval layer.
type Service struct {
	Tenants *tenants.Service
	// Footing is the session layer's.
	Footing func(tx *store.Tx, sessionID string) (Footing, error)
	// Excepted is told when an exception to a release gate has been approved.
	Excepted func(tx *store.Tx, approvalID string) error
}

type approval struct {
	store.Owned
	ID          string `gorm:"primaryKey"`
	Kind, State string
	// Digest is of the one action, and ScopeDigest of all that a standing grant would cover.
	Digest, ScopeDigest string
	Subject
	// AskerID is empty if the workload or a task token asked.
	AskerID, OwnerName string
	Gates              []sdk.Gate `gorm:"serializer:json"`
	Votes              []sdk.Vote `gorm:"serializer:json"`
	// The action is in three parts by size. The whole body is kept only while the approval is open.
	SealedAction, SealedDetail, SealedBody []byte
	HeldBytes, Asks, Releases              int64
	Message, Result                        string
	CreatedAt, ExpiresAt                   time.Time
	ClosedAt                               *time.Time
}

// Subject is what an action belongs to. A step on the whole tenant has only an identity.
type Subject struct {
	tenants.Holder
	SessionID, Purpose string
	// Basis is empty if no change of policy can void it.
	Basis string
	// Drill is set in an assurance run, which releases nothing but to a canary.
	Drill bool
}

var (
	isOpen = store.Where("closed_at IS NULL")
	brief  = store.Without("sealed_detail, sealed_body")
)

func inTask(id string) store.Clause { return store.Where("task_id = ?", id) }

// View implements store.Listed. It leaves the action sealed.
func (a approval) View() (string, sdk.Approval) {
	return a.ID, sdk.Approval{
		ID: a.ID, Kind: a.Kind, State: a.State, Digest: a.Digest, SessionID: a.SessionID, TaskID: a.TaskID, OwnerID: a.IdentityID, OwnerName: a.OwnerName,
		Purpose: a.Purpose, Customer: a.Customer, Gates: a.Gates, Votes: a.Votes, Message: a.Message, Asks: a.Asks, Releases: a.Releases,
		Result: a.Result, CreatedAt: a.CreatedAt, ExpiresAt: a.ExpiresAt, ClosedAt: a.ClosedAt,
	}
}

func (s *Service) urlOf(a *approval) string {
	return s.Tenants.URL + "/console/" + a.TenantID + "/approvals/" + a.ID
}

// show opens as much of the action as was read.
func (s *Service) show(tx *store.Tx, a *approval) (*sdk.Approval, error) {
	shown := store.ItemOf(a)
	shown.URL = s.urlOf(a)
	key, err := s.Tenants.Key(tx)
	for label, sealed := range map[string][]byte{"action": a.SealedAction, "detail": a.SealedDetail} {
		if opened, failed := key.Open(a.ID+label, sealed); opened != nil || failed != nil {
			err = cmp.Or(err, failed, json.Unmarshal(opened, &shown.Action))
		}
	}
	return shown, err
}

func (a *approval) draft(kind string, actor *sdk.Actor, detail any) evidence.Draft {
	draft := evidence.NewDraft(kind, sdk.OutcomeSucceeded, detail)
	draft.SessionID, draft.TaskID, draft.Purpose, draft.Customer, draft.Actor = a.SessionID, a.TaskID, a.Purpose, a.Customer, actor
	draft.Drill = a.Drill
	return draft
}

// save stores what can change, and wakes whoever waits.
func (s *Service) save(tx *store.Tx, a *approval) error {
	tx.OnCommit(func() { s.Tenants.Bus.Wake(changedTopic, a.TenantID+a.TaskID) })
	err := store.Write(tx, a, "state", "votes", "asks", "releases", "message", "result", "expires_at", "closed_at")
	if err == nil && a.ClosedAt != nil && a.HeldBytes > 0 {
		_, err = store.Change[approval](tx, store.Set{"sealed_body": nil}, store.ByID(a.ID))
	}
	return err
}

func (a *approval) close(state, message string) {
	a.State, a.Message, a.ClosedAt = state, message, new(store.Now())
}

const changedTopic = "approval"

// watch calls done until it holds or wait is over: at each change in the task, and every second in case a wake-up is lost.
func (s *Service) watch(ctx context.Context, a *approval, wait time.Duration, done func() (bool, error)) error {
	for deadline := time.Now().Add(wait); ; {
		changed := s.Tenants.Bus.Next(changedTopic, a.TenantID+a.TaskID)
		if finished, err := done(); finished || err != nil || !time.Now().Before(deadline) {
			return err
		}
		select {
		case <-changed:
		case <-time.After(min(time.Until(deadline), time.Second)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
