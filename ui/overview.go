package ui

import (
	"math"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type overview struct {
	live      map[string]int64
	charts    []series
	running   []sdk.Session
	pending   []sdk.Approval
	findings  []sdk.Finding
	quota     *sdk.QuotaStatus
	neverUsed bool
}

func (v *visit) overview() templ.Component {
	few := store.Paging{Limit: 6}
	activity := got(v.Sessions.Activity(v.ctx, v.caller))(v)
	o := overview{
		live:      activity.Live,
		charts:    dayCharts(activity.Hours, v.can(sdk.ActionUsageRead)),
		running:   got(v.Sessions.List(v.ctx, v.caller, sdk.SessionFilter{States: sdk.LiveStates}, few))(v).Items,
		pending:   got(v.Sessions.Approvals.List(v.ctx, v.caller, sdk.ApprovalFilter{State: sdk.ApprovalPending}, few))(v).Items,
		findings:  got(v.Audit.PeekFindings(v.ctx, v.caller, sdk.FindingFilter{State: "open"}, few))(v).Items,
		neverUsed: len(got(v.Sessions.List(v.ctx, v.caller, sdk.SessionFilter{}, store.Paging{Limit: 1}))(v).Items) == 0,
	}
	if v.can(sdk.ActionUsageRead) {
		for _, status := range got(v.Sessions.ListQuotas(v.ctx, v.caller, store.Paging{Limit: 1}))(v).Items {
			if status.Scope == sdk.ScopeTenant {
				o.quota = &status
			}
		}
	}
	return v.overviewPage(o)
}

func (o overview) tally() string {
	tally := figure(o.live[sdk.StateRunning]) + " running"
	for _, state := range []string{sdk.StatePaused, sdk.StateQuarantined} {
		if o.live[state] > 0 {
			tally += ", " + figure(o.live[state]) + " " + state
		}
	}
	return tally
}

func dayCharts(hours []sessions.Hour, withUsage bool) []series {
	charts := []series{
		{title: "Sessions started", ceiling: 4, format: figure[float64]},
		{title: "CPU seconds", ceiling: 60, format: func(n float64) string { return figure(math.Round(n)) }},
		{title: "Sent out", ceiling: 1024, format: size[float64]},
	}
	for i := range charts {
		var total float64
		for _, hour := range hours {
			value := []float64{float64(hour.Sessions), hour.CPUSeconds, float64(hour.BytesOut)}[i]
			charts[i].add(hour.Start, value)
			total += value
		}
		charts[i].headline = charts[i].format(total)
	}
	return either(withUsage, charts, charts[:1])
}

// firstCommands work as they are for the person who sees them.
func (v *visit) firstCommands() string {
	return "bulkhead login --url " + shellword.Quote(v.Tenants.URL) + " --tenant " + v.tenantName() +
		"\nbulkhead run -- python3 -c 'print(6 * 7)'"
}
