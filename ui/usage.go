package ui

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// limit is a field of a quota, by its name in the API.
type limit struct{ name, label string }

var limits = []limit{
	{"max_sessions", "Sessions at once"}, {"max_cpus", "CPUs"}, {"max_memory_mib", "Memory, MiB"}, {"max_disk_mib", "Disk, MiB"},
	{"max_stored_bytes", "Stored, bytes"}, {"max_state_bytes", "Saved state, bytes"}, {"max_session_seconds", "A session's life, seconds"},
	{"creates_per_minute", "Creates a minute"}, {"requests_per_minute", "API calls a minute"},
}

// limitsOf returns those that are set.
func limitsOf(quota sdk.Quota) (values map[string]json.Number) {
	encoded, _ := json.Marshal(quota) // it is plain data
	_ = json.Unmarshal(encoded, &values)
	return values
}

func (v *visit) quota() (quota sdk.Quota) {
	for _, l := range limits {
		if typed := v.field(l.name); typed != "" {
			encoded, err := json.Marshal(map[string]json.Number{l.name: json.Number(typed)})
			if err != nil || json.Unmarshal(encoded, &quota) != nil {
				v.ok(problem.Invalid(l.name, "must be a %snumber", either(l.name == "max_cpus", "", "whole ")))
			}
		}
	}
	return quota
}

type usage struct {
	by           string
	since, until time.Time
	totals       *sdk.Page[sdk.UsageTotal]
	quotas       *sdk.Page[sdk.QuotaStatus]
	chosen       sdk.QuotaStatus
}

func (v *visit) usage() templ.Component {
	u := usage{by: cmp.Or(v.field("by"), sdk.ByIdentity), since: v.instant("since"), until: v.instant("until")}
	if u.since.IsZero() {
		u.since = cmp.Or(u.until, time.Now()).Add(-time.Duration(cmp.Or(min(v.number("days"), 3650), 30)) * 24 * time.Hour)
	}
	if !slices.Contains([]string{sdk.ByIdentity, sdk.ByCustomer, sdk.ByTask}, u.by) {
		v.ok(problem.Invalid("by", "must be identity, customer or task"))
		return nil
	}
	u.totals = got(v.Sessions.Usage(v.ctx, v.caller, sdk.UsageQuery{By: u.by, Since: u.since, Until: u.until}, v.paging()))(v)
	u.quotas = got(v.Sessions.ListQuotas(v.ctx, v.caller, store.Paging{Cursor: v.field("quotas"), Limit: 12}))(v)
	for _, status := range u.quotas.Items {
		if status.Scope+" "+status.Subject == v.field("change") {
			u.chosen = status
		}
	}
	return v.usagePage(u)
}

func (v *visit) setQuota() templ.Component {
	request := sdk.QuotaRequest{Scope: v.field("scope"), Subject: v.field("subject"), Quota: v.quota()}
	if v.valid(request) && request.Scope == sdk.ScopeAccount {
		request.Subject = got(v.Tenants.GetAccount(v.ctx, v.caller, request.Subject))(v).ID
	}
	if v.unchanged(find(v, v.Sessions.ListQuotas, func(q sdk.QuotaStatus) bool { return q.Scope == request.Scope && q.Subject == request.Subject }).Quota) {
		v.ok(v.Tenants.SetQuota(v.ctx, v.caller, request))
	}
	return v.then("usage")
}

func mebibytes(n float64) string { return size(n * (1 << 20)) }
