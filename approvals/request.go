package approvals

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// What one task, or one caller outside any, can put before people.
const (
	maxPending   = 10
	maxHeldBytes = 32 << 20
	// maxFruitless is how many can come to nothing in an hour.
	maxFruitless = 100
	// ShownBody is how much of a body an approval shows and keeps.
	ShownBody = evidence.MaxInline
)

// Wanted is an action that gates hold.
type Wanted struct {
	Subject
	Kind  string
	Holds []policy.Hold
	// Asker is nil if the workload asks.
	Asker *tenants.Caller
	// Exact tells it from every other action.
	Exact  string
	Action sdk.Action
	// Body is as it will leave, and Readable the start of what it means, if that differs.
	Body, Readable []byte
}

func hash(parts ...any) string {
	encoded, _ := json.Marshal(parts) // plain data
	sum := sha256.Sum256(encoded)
	return evidence.Digest(sum[:])
}

func (w *Wanted) askerID() string {
	if w.Asker == nil || w.Asker.TaskID != "" {
		return ""
	}
	return w.Asker.ID
}

// userID is who alone can use the approval. Access is for the workload, whoever asks on its behalf.
func (w *Wanted) userID() string {
	if w.Kind == sdk.KindAccess {
		return ""
	}
	return w.askerID()
}

func (w *Wanted) digestOf(exact string) string {
	return hash(w.Kind, w.IdentityID, w.TaskID, w.SessionID, w.userID(), w.Basis, w.Holds, exact)
}

func (w *Wanted) scopeDigest() string {
	if w.Action.Scope == "" {
		return ""
	}
	return hash(w.Kind, w.TaskID, w.userID(), w.Basis, w.Holds, w.Action.Scope)
}

// open puts an action before people. The tenant must be locked.
func (s *Service) open(tx *store.Tx, w *Wanted) (*approval, error) {
	a := &approval{
		Owned: store.Owned{TenantID: tx.TenantID()}, ID: ids.New("apr"), Kind: w.Kind, State: sdk.ApprovalPending, Subject: w.Subject, AskerID: w.askerID(),
		Digest: w.digestOf(w.Exact), ScopeDigest: w.scopeDigest(), HeldBytes: int64(len(w.Body)), Asks: 1, CreatedAt: store.Now(),
	}
	timeout := w.Holds[0].TimeoutSeconds
	for _, hold := range w.Holds {
		a.Gates = append(a.Gates, sdk.Gate{Rule: hold.Rule, Layer: hold.Layer, Groups: hold.Groups, Quorum: hold.Quorum, Owner: hold.Owner, Widens: hold.Widens})
		timeout = min(timeout, hold.TimeoutSeconds)
	}
	a.ExpiresAt = a.CreatedAt.Add(time.Duration(timeout) * time.Second)
	var errOwner error
	_, a.OwnerName, errOwner = tenants.PersonBehind(tx, a.IdentityID)
	key, err := s.Tenants.Key(tx)
	if err := cmp.Or(requireRoom(tx, a), errOwner, err); err != nil {
		return nil, err
	}
	action := w.describe()
	detail, _ := json.Marshal(map[string]any{"fields": action.Fields, "body": action.Body})
	fields := action.Fields
	action.Fields, action.Body = nil, ""
	summary, _ := json.Marshal(action)
	a.SealedAction, a.SealedDetail, a.SealedBody = key.Seal(a.ID+"action", summary), key.Seal(a.ID+"detail", detail), key.Seal(a.ID+"body", w.Body)

	shown, err := s.show(tx, a)
	shown.Action.Fields, shown.Action.Body = a.withoutValues(fields), ""
	draft := a.draft("approval.request", nil, shown)
	if w.Asker != nil {
		draft.Actor = w.Asker.Actor()
	}
	// A download's bytes must not get out by way of the evidence.
	if w.Kind != policy.StepDownload && len(w.Body) <= ShownBody {
		content, _ := s.Tenants.Evidence.Stage(context.Background(), a.TenantID, w.Body) // this small, it stays in memory
		draft = draft.With(content)
	}
	return a, cmp.Or(err, store.Insert(tx, a), s.Tenants.Evidence.Append(tx, draft))
}

// VariablePrefix marks a command's field as one of its variables. Only those who decide see the value.
const VariablePrefix = "$"

func (a *approval) withoutValues(fields []sdk.Field) []sdk.Field {
	fields = slices.Clone(fields)
	for i, field := range fields {
		if a.Kind == policy.StepCommand && strings.HasPrefix(field.Name, VariablePrefix) {
			fields[i].Value = "(shown to approvers)"
		}
	}
	return fields
}

func (w *Wanted) describe() sdk.Action {
	action, readable := w.Action, w.Readable
	if readable == nil {
		readable = w.Body
	}
	if len(w.Body) > 0 {
		sum := sha256.Sum256(w.Body)
		action.BodyBytes, action.BodyDigest = int64(len(w.Body)), evidence.Digest(sum[:])
	}
	if start := text.WholeRunes(readable[:min(len(readable), ShownBody)]); utf8.Valid(start) && !bytes.Contains(start, []byte{0}) {
		action.Body = string(start)
	}
	action.Partial = len(action.Body) < len(readable) || (w.Body == nil && int64(len(action.Body)) < action.BodyBytes)
	return action
}

func requireRoom(tx *store.Tx, a *approval) error {
	type use struct{ Pending, Bytes, Fruitless int64 }
	used, err := store.Aggregate[approval, use](tx, `COUNT(CASE WHEN state = 'pending' THEN 1 END) AS pending,
		COALESCE(SUM(CASE WHEN closed_at IS NULL THEN held_bytes END), 0) AS bytes,
		COUNT(CASE WHEN state IN ('denied', 'expired', 'void') THEN 1 END) AS fruitless`,
		inTask(a.TaskID), store.Where("identity_id = ? AND (closed_at IS NULL OR closed_at > ?)", a.IdentityID, store.Now().Add(-time.Hour)))
	switch {
	case used.Pending >= maxPending:
		return problem.New(sdk.CodeTooManyApprovals, "%d approvals are pending already; wait for one to be decided", maxPending)
	case used.Bytes+a.HeldBytes > maxHeldBytes:
		return problem.New(sdk.CodeTooManyApprovals, "approvals can hold only %d MiB at once; wait for one to be decided", maxHeldBytes>>20)
	case used.Fruitless >= maxFruitless:
		return problem.New(sdk.CodeTooManyApprovals, "%d approvals have come to nothing in the last hour", maxFruitless)
	default:
		return err
	}
}
