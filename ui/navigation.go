package ui

import (
	"cmp"
	"slices"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type entry struct {
	heading, label, path, needs string
	address                     string
	current                     bool
}

var (
	tenantSections = []entry{
		{label: "Overview", needs: sdk.ActionSessionsRead},
		{label: "Sessions", path: "sessions", needs: sdk.ActionSessionsRead},
		{label: "Tasks", path: "tasks", needs: sdk.ActionTasksRead},
		{label: "Approvals", path: "approvals", needs: sdk.ActionSessionsRead},
		{label: "Findings", path: "findings", needs: sdk.ActionEvidenceRead},
		{label: "Evidence", path: "evidence", needs: sdk.ActionEvidenceRead},
		{label: "Kills", path: "kills", needs: sdk.ActionSessionsRead},
		{label: "Assurance", path: "assurance", needs: sdk.ActionEvidenceRead},
		{heading: "Storage", label: "Templates", path: "templates", needs: sdk.ActionSessionsRead},
		{label: "Snapshots", path: "snapshots", needs: sdk.ActionSessionsRead},
		{label: "Volumes", path: "volumes", needs: sdk.ActionSessionsRead},
		{heading: "Settings", label: "Policies", path: "policies", needs: sdk.ActionPoliciesRead},
		{label: "Secrets", path: "secrets", needs: sdk.ActionPoliciesRead},
		{label: "Service accounts", path: "accounts", needs: sdk.ActionAccessRead},
		{label: "Members", path: "members", needs: sdk.ActionAccessRead},
		{label: "Issuers", path: "issuers", needs: sdk.ActionAccessRead},
		{label: "Webhooks", path: "webhooks", needs: sdk.ActionEvidenceManage},
		{label: "Retention", path: "retention", needs: sdk.ActionEvidenceRead},
		{label: "Quotas and usage", path: "usage", needs: sdk.ActionUsageRead},
	}
	platformSections = []entry{{label: "Tenants"}, {label: "Pools and workers", path: "workers"}, {label: "Kills", path: "kills"}}
)

func (v *visit) navigation() (entries []entry) {
	section := append(strings.Split(v.r.URL.EscapedPath(), "/"), "")[3]
	section = cmp.Or(map[string]string{"editor": "policies", "builds": "templates"}[section], strings.TrimPrefix(section, "tenants"))
	for _, e := range either(v.tenant == "", platformSections, tenantSections) {
		if e.address, e.current = strings.TrimSuffix(v.to(e.path), "/"), e.path == section; e.needs == "" || v.can(e.needs) {
			entries = append(entries, e)
		}
	}
	return entries
}

func current(is bool) templ.Attributes {
	return either(is, templ.Attributes{"aria-current": "page"}, nil)
}

func (v *visit) tenantName() string {
	for _, tenant := range v.caller.Tenants {
		if v.tenant != "" && tenant.ID == v.caller.TenantID {
			return tenant.Name
		}
	}
	return "Platform"
}

// status is what every page shows, and keeps up to date.
type status struct {
	latched []sdk.Kill
	counts  map[string]string
}

const mostCounted = 99

// count fails no page, least of all the one with the kill switch.
func count[Item any](page *sdk.Page[Item], err error) string {
	if err != nil {
		return "?"
	}
	return either(len(page.Items) == 0, "", figure(len(page.Items))+either(page.NextCursor == "", "", "+"))
}

func (v *visit) currentStatus() status {
	now, some := status{counts: map[string]string{}}, store.Paging{Limit: mostCounted}
	if v.tenant == "" || v.can(sdk.ActionSessionsRead) {
		now.latched = got(v.Sessions.ListKills(v.ctx, v.caller, sdk.KillFilter{Latched: true, Platform: v.tenant == ""}, some))(v).Items
		now.latched = slices.DeleteFunc(now.latched, func(k sdk.Kill) bool { return k.Drill })
	}
	if v.can(sdk.ActionSessionsRead) {
		now.counts["approvals"] = count(v.Sessions.Approvals.List(v.ctx, v.caller, sdk.ApprovalFilter{State: sdk.ApprovalPending}, some))
	}
	if v.can(sdk.ActionEvidenceRead) {
		now.counts["findings"] = count(v.Audit.PeekFindings(v.ctx, v.caller, sdk.FindingFilter{State: "open"}, some))
	}
	return now
}

func (v *visit) status() templ.Component { return v.statusParts(v.currentStatus()) }
