package audit

import (
	"context"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// One caller's refusals are recorded singly at this rate, and counted beyond it.
const (
	refusalsPerSecond = 5
	refusalBurst      = 100
)

// denials are the codes that say a caller was not let in. Any other is a failure.
var denials = []string{sdk.CodeUnauthenticated, sdk.CodeForbidden, sdk.CodeTenantSuspended, sdk.CodeQuotaExceeded, sdk.CodeNotFound, sdk.CodeNotAssured}

// Call is a call that was refused.
type Call struct {
	TenantID string
	Actor    *sdk.Actor
	// SessionID and TaskID are what it claimed to be about.
	SessionID, TaskID string
	Method, Path      string
	// Passive is set if it only asked for the state of something.
	Passive bool
}

type refusals struct {
	mu       sync.Mutex
	byCaller map[[2]string]*refused
}

type refused struct {
	rate *rate.Limiter
	// held is the first that was over the rate, with the count of all.
	held  *Call
	draft evidence.Draft
}

// NoteRefusal records a call that was refused or failed.
func (s *Service) NoteRefusal(ctx context.Context, call Call, refusal *sdk.Problem) {
	outcome := sdk.OutcomeFailed
	if slices.Contains(denials, refusal.Code) {
		outcome = sdk.OutcomeDenied
	} else if call.Passive {
		return
	}
	draft := evidence.NewDraft(sdk.RecordRefusal, outcome, sdk.Refusal{
		Method: text.Clip(call.Method, 16), Path: redact(call.Path), Code: refusal.Code, Detail: redact(refusal.Detail),
	})
	if draft.Actor = call.Actor; call.TenantID != "" && s.refusals.admit(call, draft) {
		s.recordRefusal(context.WithoutCancel(ctx), call, draft)
	}
}

// credential matches one that was put in the wrong place.
var credential = regexp.MustCompile(`bh[a-z]_[\w-]{20,}|eyJ[\w.-]{20,}`)

func redact(said string) string {
	return text.Clip(credential.ReplaceAllString(said, "(a credential)"), 512)
}

func (s *Service) recordRefusal(ctx context.Context, call Call, draft evidence.Draft) {
	err := s.db.Update(ctx, store.Tenant(call.TenantID), func(tx *store.Tx) error {
		if err := s.Sessions.Attribute(tx, &draft, call.SessionID, call.TaskID); err != nil {
			return err
		}
		return s.log.Append(tx, draft)
	})
	if err != nil {
		s.log.Later(call.TenantID, draft)
	}
}

// admit counts against the caller, not the token, since tokens can be minted at will.
func (r *refusals) admit(call Call, draft evidence.Draft) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := [2]string{call.TenantID, call.Actor.ID + call.Actor.Kind + draft.Outcome}
	own := r.byCaller[key]
	if own == nil {
		own = &refused{rate: rate.NewLimiter(refusalsPerSecond, refusalBurst)}
		r.byCaller[key] = own
	}
	if own.rate.Allow() {
		return true
	}
	if own.held == nil {
		own.held, own.draft = &call, draft
	}
	own.draft.Count++
	return false
}

func (s *Service) recordCounted(ctx context.Context) error {
	var counted []refused
	s.refusals.mu.Lock()
	for key, own := range s.refusals.byCaller {
		if own.held != nil {
			counted, own.held = append(counted, *own), nil
		} else if own.rate.Tokens() >= refusalBurst {
			delete(s.refusals.byCaller, key)
		}
	}
	s.refusals.mu.Unlock()
	for _, own := range counted {
		s.recordRefusal(ctx, *own.held, own.draft)
	}
	return nil
}
