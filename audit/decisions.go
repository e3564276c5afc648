package audit

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// What one backtest or draft looks at, from the latest back.
const (
	maxTraffic      = 100_000
	maxTrafficBytes = 64 << 20
	maxChanges      = 1000
	trafficTime     = 30 * time.Second
)

var decisionTypes = []string{wire.RecordRequest, wire.RecordDial}

// eachDecision visits the recorded decisions that a policy had a say in.
func (s *Service) eachDecision(ctx context.Context, caller *tenants.Caller, traffic sdk.Traffic, visit func(sdk.Record, render.Decided)) (truncated bool, _ error) {
	if err := cmp.Or(s.requireScope(ctx, caller, traffic.SessionID, traffic.TaskID), tenants.CheckLine("policy", traffic.Policy)); err != nil {
		return false, err
	}
	filter := sdk.RecordFilter{SessionID: traffic.SessionID, TaskID: traffic.TaskID, Since: traffic.Since, Types: decisionTypes, Newest: true}
	seen, bytes, began := 0, 0, time.Now()
	for found, err := range s.log.All(ctx, caller.TenantID, filter) {
		if seen, bytes = seen+1, bytes+len(found.Detail); err != nil || seen > maxTraffic || bytes > maxTrafficBytes || time.Since(began) > trafficTime {
			return true, err
		}
		decided := render.Detail[render.Decided](found.Record)
		under := traffic.Policy == "" || slices.ContainsFunc(decided.Layers, func(label string) bool {
			return label == traffic.Policy || strings.HasPrefix(label, traffic.Policy+"@")
		})
		probing := slices.ContainsFunc(decided.Layers, func(label string) bool { return strings.HasPrefix(label, tenants.DrillPrefix) })
		if under && decided.ByPolicy() && !probing {
			visit(found.Record, decided)
		}
	}
	return false, nil
}

// Backtest decides recorded requests again, under another policy and today's ceilings.
func (s *Service) Backtest(ctx context.Context, caller *tenants.Caller, request sdk.BacktestRequest) (*sdk.Backtest, error) {
	layers, err := tenants.Read(ctx, s.db, caller, sdk.ActionEvidenceRead, tenants.CeilingLayers)
	if err != nil {
		return nil, err
	}
	parsed, errDocument := tenants.Parse("document", []byte(request.Document))
	stack, err := compiled.Stack(layers)
	if err := cmp.Or(errDocument, err); err != nil {
		return nil, err
	}
	stack = append(policy.Stack{{Name: "document", Policy: parsed.Policy}}, stack...)
	result, places := &sdk.Backtest{Counts: map[string]int64{}, Changes: []sdk.BacktestChange{}}, map[string]int{}
	result.Truncated, err = s.eachDecision(ctx, caller, request.Traffic, func(record sdk.Record, decided render.Decided) {
		decision, change := policy.BacktestStack(stack, decided.Observed)
		if decided.Truncated && change != policy.VerdictSame {
			change, decision.Reason = policy.VerdictUnknown, "the request was too long to be recorded whole"
		}
		result.Counts[change]++
		shown := text.Clip(decided.Request.String(), 500)
		if at, known := places[change+shown]; known {
			result.Changes[at].Count++
		} else if change != policy.VerdictSame && len(places) < maxChanges {
			places[change+shown] = len(result.Changes)
			result.Changes = append(result.Changes, sdk.BacktestChange{Change: change, Request: shown, Reason: decision.Reason, Count: 1, Index: record.Index})
		}
	})
	return result, err
}

// Learn drafts a policy for recorded requests. Its tier and sandbox are those that the latest ran under.
func (s *Service) Learn(ctx context.Context, caller *tenants.Caller, traffic sdk.Traffic) (*sdk.Draft, error) {
	var observed []policy.Observed
	var latest []string
	used := map[string]bool{}
	truncated, err := s.eachDecision(ctx, caller, traffic, func(_ sdk.Record, decided render.Decided) {
		if observed = append(observed, decided.Observed); latest == nil {
			latest = decided.Layers
		}
		for name := range strings.SplitSeq(decided.Secret, ",") {
			used[name] = used[name] || decided.Decision.Effect == policy.Allow
		}
	})
	if err != nil {
		return nil, err
	}
	stack, err := s.stackOf(ctx, caller, latest)
	options := policy.LearnOptions{Secrets: slices.DeleteFunc(slices.Clone(stack.Secrets()), func(use policy.SecretUse) bool { return !used[use.Name] })}
	if len(stack) > 0 {
		options.Tier, options.Sandbox.Writable = stack[0].Policy.Tier, stack[0].Policy.Sandbox.Writable
	}
	slices.Reverse(observed)
	return &sdk.Draft{Document: string(policy.Learn(observed, options)), Requests: int64(len(observed)), Truncated: truncated}, err
}

func (s *Service) stackOf(ctx context.Context, caller *tenants.Caller, labels []string) (policy.Stack, error) {
	return store.View(ctx, s.db, caller.Scope(), func(tx *store.Tx) (policy.Stack, error) {
		var layers []wire.Layer
		for _, label := range labels {
			found, err := tenants.FindRevision(tx, label)
			if err != nil {
				return nil, err
			}
			layers = append(layers, found.Layer())
		}
		return compiled.Stack(layers)
	})
}

// Explain says why a recorded request was decided as it was.
func (s *Service) Explain(ctx context.Context, caller *tenants.Caller, index int64) (*sdk.Explanation, error) {
	found, err := s.find(ctx, caller, index)
	if err != nil {
		return nil, err
	} else if found.Erased || !slices.Contains(append(slices.Clone(decisionTypes), wire.RecordCut), found.Type) {
		return nil, problem.New(sdk.CodeNotFound, "record %d is not a decision of the gateway, or was erased; it is of the type %s", index, found.Type)
	}
	decided := render.Detail[render.Decided](found.Record)
	stack, err := s.stackOf(ctx, caller, decided.Layers)
	return render.Explain(stack, decided), err
}
