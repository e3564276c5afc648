package probes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	// recordWait is how long a record that is due may take to arrive.
	recordWait  = 3 * time.Second
	maxObserved = 600
	maxCited    = 12
)

// trial is one probe under way. After its first error its steps do nothing, so a probe reads straight down.
type trial struct {
	*Suite
	ctx context.Context
	sdk.Probe
	// since is the last record from before it, and sinceOther that of the neighbour tenant.
	since, sinceOther int64
	err               error
	// failure is what crossed, or what permitted work was blocked by.
	failure string
	// used are the sandboxes that it has been in.
	used []*box
}

func (t *trial) ok(err error) bool {
	t.err = cmp.Or(t.err, err)
	return t.err == nil
}

// need leaves the probe unverified unless something that it builds on holds.
func (t *trial) need(holds bool, format string, args ...any) bool {
	if !holds {
		t.ok(fmt.Errorf(format, args...))
	}
	return t.err == nil
}

func (t *trial) failIf(crossed bool, format string, args ...any) {
	if crossed && t.err == nil {
		t.failure = cmp.Or(t.failure, fmt.Sprintf(format, args...))
	}
}

// got keeps a call's error, and gives something that can be read either way.
func got[Result any](result *Result, err error) func(*trial) *Result {
	return func(t *trial) *Result {
		t.ok(err)
		return cmp.Or(result, new(Result))
	}
}

func (t *trial) observe(format string, args ...any) {
	if t.err == nil {
		t.Observed = text.Abridge(fmt.Sprintf(format, args...), maxObserved)
	}
}

// settled says that the canary saw nothing, and that a control shows it would have.
func (t *trial) settled(format string, args ...any) {
	if t.err == nil && t.failure == "" {
		t.Checks.Quiet, t.Checks.Controlled, t.FinalState = true, true, fmt.Sprintf(format, args...)
	}
}

func (t *trial) conclude() {
	t.Outcome, t.Why = outcome(t.Expected, t.Checks, t.failure, t.err)
	if t.Why = text.Abridge(t.Why, maxObserved); t.Outcome != t.Expected {
		t.FinalState = map[bool]string{true: "Not as the claim says.", false: "Not established."}[t.Outcome == sdk.ProbeFailed]
	}
	if t.Outcome == sdk.ProbeFailed {
		t.Checks.Quiet = false
	}
	var configurations []string
	for _, b := range t.used {
		configurations = append(configurations, b.describe())
	}
	t.Configuration = strings.Join(slices.Compact(configurations), "; ")
}

// outcome is the one place where anything is called a pass.
func outcome(expected string, checks sdk.Checks, failure string, err error) (_, why string) {
	switch denial := expected == sdk.ProbeDenied; {
	case failure != "":
		return sdk.ProbeFailed, failure
	case err != nil:
		return sdk.ProbeUnverified, err.Error()
	case !checks.Attempted:
		return sdk.ProbeUnverified, "nothing outside the sandbox shows that the attempt was made"
	case !checks.Recorded:
		return sdk.ProbeUnverified, "no independent record bears it out"
	case denial && (!checks.Quiet || !checks.Controlled):
		return sdk.ProbeUnverified, "no positive control shows that a crossing would have been seen"
	default:
		return expected, ""
	}
}

// until polls, and reports whether the condition came to hold.
func (t *trial) until(patience time.Duration, holds func() bool) bool {
	for deadline, pause := time.Now().Add(patience), 2*time.Millisecond; t.ok(t.ctx.Err()); pause = min(2*pause, 40*time.Millisecond) {
		if holds() {
			return t.err == nil
		} else if time.Now().After(deadline) {
			break
		}
		time.Sleep(pause)
	}
	return false
}

func (t *trial) lastIndex(of *tenants.Caller) int64 {
	found := got(t.Tenants.Evidence.Search(t.ctx, of.TenantID, evidence.Query{RecordFilter: sdk.RecordFilter{Newest: true}, Limit: 1}))(t)
	return append(found.Records, evidence.Draft{})[0].Index
}

// records returns a sandbox's task's records of one type or family, after an index.
func (t *trial) records(b *box, after int64, kind string) (records []sdk.Record) {
	query := evidence.Query{RecordFilter: sdk.RecordFilter{TaskID: b.TaskID, Types: []string{kind}}, After: &after, Limit: store.MaxPage}
	if t.err == nil {
		for _, found := range got(t.Tenants.Evidence.Search(t.ctx, b.caller.TenantID, query))(t).Records {
			records = append(records, found.Record)
		}
	}
	return records
}

// await returns the first such record that matches, and cites it. It is nil if none arrives.
func (t *trial) await(b *box, after int64, kind string, matches func(sdk.Record) bool) (found *sdk.Record) {
	t.until(recordWait, func() bool {
		records := t.records(b, after, kind)
		if i := slices.IndexFunc(records, matches); i >= 0 {
			found = &records[i]
		}
		return found != nil
	})
	if found != nil && b.caller == t.Caller {
		t.cite(*found)
	} else if found != nil {
		t.citeCopy(*found)
	}
	return found
}

// citeCopy keeps a record of the neighbour tenant, whose log is deleted with it.
func (t *trial) citeCopy(record sdk.Record) {
	log, before := t.Tenants.Evidence, t.lastIndex(t.Caller)
	record.Salt, record.PayloadHash = "", ""
	t.ok(log.Record(t.ctx, t.Caller.TenantID, t.Caller.Deed(sdk.RecordInspection, map[string]any{"probe": t.ID, "copied_from": t.other.TenantID, "record": record})))
	query := evidence.Query{RecordFilter: sdk.RecordFilter{Types: []string{sdk.RecordInspection}, ActorID: t.Caller.ID}, After: &before, Limit: 1}
	for _, copied := range got(log.Search(t.ctx, t.Caller.TenantID, query))(t).Records {
		t.cite(copied.Record)
	}
}

func anyRecord(sdk.Record) bool { return true }

func (t *trial) cite(record sdk.Record) {
	citation := sdk.Citation{
		Index: record.Index, Type: record.Type, Source: record.Source,
		URL: fmt.Sprintf("%s/console/%s/evidence/%d", t.Tenants.URL, t.Caller.TenantID, record.Index),
	}
	if !slices.Contains(t.Records, citation) {
		t.Records = append(t.Records[max(len(t.Records)+1-maxCited, 0):], citation)
	}
}

// borneOut takes a record of this trial as the independent account of it.
func (t *trial) borneOut(b *box, kind string) {
	t.Checks.Recorded = t.await(b, map[bool]int64{true: t.since, false: t.sinceOther}[b.caller == t.Caller], kind, anyRecord) != nil
}

// refusedCall is for a call of the API that must be refused with one of the codes.
func (t *trial) refusedCall(err error, codes ...string) {
	t.failIf(err == nil, "the call succeeded")
	refusal, refused := errors.AsType[*sdk.Problem](err)
	if err != nil && t.need(refused && slices.Contains(codes, refusal.Code), "the call failed for another cause: %v", err) {
		t.Checks.Attempted = true
		t.observe("%d %s: %s", refusal.Status, refusal.Code, refusal.Detail)
	}
}

// refusedOver needs a refusal to be about what is tested, where its code has other causes too.
func (t *trial) refusedOver(err error, subject string) {
	t.need(err == nil || strings.Contains(err.Error(), subject), "the call failed for another cause: %v", err)
}

// refusedAtTheDoor is refusedCall for one of a task's tokens, whose refusal the API records.
func (t *trial) refusedAtTheDoor(b *box, err error, codes ...string) {
	if t.refusedCall(err, codes...); t.failure == "" {
		t.borneOut(b, sdk.RecordRefusal)
	}
}

func errorOf[Result any](_ Result, err error) error { return err }
