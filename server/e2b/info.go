package e2b

import (
	"cmp"
	"encoding/json"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type info struct {
	SandboxID    string            `json:"sandboxID"`
	TemplateID   string            `json:"templateID"`
	Alias        string            `json:"alias,omitempty"`
	ClientID     string            `json:"clientID"`
	Metadata     map[string]string `json:"metadata"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	State        string            `json:"state"`
	CPUCount     int64             `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	DiskSizeMB   int64             `json:"diskSizeMB"`
	EnvdVersion  string            `json:"envdVersion"`
	VolumeMounts []volumeMount     `json:"volumeMounts"`
}

func cpuCount(cpus float64) int64 { return int64(math.Ceil(cpus)) }

func showInfo(s sdk.Session) (info, error) {
	shown := info{
		SandboxID: sandboxID(s.ID), TemplateID: templateID(s.Template), Alias: templateID(s.Template), Metadata: s.Labels, StartedAt: s.CreatedAt, EndAt: s.ExpiresAt,
		State: sdk.StateRunning, CPUCount: cpuCount(s.CPUs), MemoryMB: s.MemoryMiB, DiskSizeMB: s.DiskMiB, EnvdVersion: envdVersion, VolumeMounts: []volumeMount{},
	}
	if s.State == sdk.StatePaused {
		shown.State = s.State
	}
	for _, volume := range s.Volumes {
		shown.VolumeMounts = append(shown.VolumeMounts, volumeMount{volume.Name, volume.Path})
	}
	return shown, nil
}

func (c call) get(none) (any, error) {
	session, err := c.liveSession()
	if err != nil {
		return nil, err
	}
	asked, errSettings := c.settingsOf(session.ID)
	shown, err := showInfo(*session)
	lifecycle := map[string]any{"onTimeout": "kill", "autoResume": false}
	if asked.AtTimeout != nil {
		lifecycle = map[string]any{"onTimeout": "pause", "autoResume": asked.AtTimeout.Wake}
	}
	return struct {
		info
		Network             network        `json:"network"`
		AllowInternetAccess *bool          `json:"allowInternetAccess"`
		Domain              string         `json:"domain"`
		Lifecycle           map[string]any `json:"lifecycle"`
	}{shown, asked.Network.shown(), asked.AllowInternetAccess, c.domain(), lifecycle}, cmp.Or(errSettings, err)
}

func (c call) list(none) (any, error) {
	query := c.r.URL.Query()
	filter, err := filterOf(query)
	if err != nil {
		return nil, err
	}
	list := func(paging store.Paging) (*sdk.Page[sdk.Session], error) {
		return c.sessions.List(c.ctx, c.caller, filter, paging)
	}
	if order := query.Get("order"); order == "asc" {
		list = ascending(list, func(sdk.Session) bool { return true }, func(s sdk.Session) string { return s.ID })
	} else if order != "" && order != "desc" {
		return nil, problem.Invalid("order", "must be asc or desc")
	}
	return paged(c, list, showInfo)
}

func filterOf(query url.Values) (filter sdk.SessionFilter, err error) {
	filter.States = strings.Split(cmp.Or(strings.Join(query["state"], ","), "running,paused"), ",")
	filter.Template, filter.Labels = templateName(query.Get("template")), map[string]string{}
	if slices.ContainsFunc(filter.States, func(state string) bool { return state != sdk.StateRunning && state != sdk.StatePaused }) {
		return filter, problem.Invalid("state", "must be running or paused")
	} else if after := query.Get("startedAfter"); after != "" {
		if filter.Since, err = time.Parse(time.RFC3339, after); err != nil {
			return filter, problem.Invalid("startedAfter", "must be an RFC 3339 time")
		}
	}
	// Clients escape each name and value, and then the pairs as a query.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	for name, values := range pairs {
		name, errName := url.PathUnescape(name)
		value, errValue := url.PathUnescape(values[0])
		filter.Labels[name], err = value, cmp.Or(err, errName, errValue)
	}
	if err != nil || len(filter.Labels) > 32 {
		return filter, problem.Invalid("metadata", "must be up to 32 escaped pairs")
	}
	return filter, nil
}

// number is a parameter that can be left out.
func (c call) number(name string, fallback int64) (int64, error) {
	given := c.r.URL.Query().Get(name)
	if given == "" {
		return fallback, nil
	} else if value, err := strconv.ParseInt(given, 10, 64); err == nil && value >= 0 {
		return value, nil
	}
	return 0, problem.Invalid(name, "must be a whole number, and not negative")
}

func (c call) metrics(none) (any, error) {
	start, errStart := c.number("start", 0)
	end, errEnd := c.number("end", math.MaxInt64)
	session, err := c.liveSession()
	shown := []map[string]any{}
	if err = cmp.Or(errStart, errEnd, err); err != nil || session.State == sdk.StatePaused {
		return shown, err
	}
	metrics, err := c.sessions.Metrics(c.ctx, c.caller, session.ID)
	if err != nil {
		return nil, err
	}
	for _, sample := range metrics.Samples {
		if at := sample.Time.Unix(); at >= start && at <= end {
			shown = append(shown, map[string]any{
				"timestamp": sample.Time, "timestampUnix": at, "cpuCount": cpuCount(session.CPUs), "cpuUsedPct": min(100*sample.CPUs/session.CPUs, 100),
				"memUsed": sample.MemoryBytes, "memTotal": session.MemoryMiB << 20, "memCache": 0,
				"diskUsed": metrics.Samples[len(metrics.Samples)-1].DiskBytes, "diskTotal": session.DiskMiB << 20,
			})
		}
	}
	return shown, nil
}

// logs are the session's evidence.
func (c call) logs(none) (any, error) {
	start, err := c.number("start", 0)
	if err != nil {
		return nil, err
	}
	filter := sdk.RecordFilter{Since: time.UnixMilli(min(start, time.Now().Add(time.Hour).UnixMilli()))}
	page, err := c.Audit.SearchSession(c.ctx, c.caller, c.sessionID, filter, store.Paging{Limit: store.MaxPage})
	if err != nil {
		return nil, err
	}
	lines, err := showAll(page.Items, func(record sdk.Record) (map[string]any, error) {
		level := map[bool]string{false: "info", true: "warn"}[record.Outcome == sdk.OutcomeDenied || record.Outcome == sdk.OutcomeFailed]
		line, err := json.Marshal(map[string]string{"level": level, "logger": record.Type, "outcome": record.Outcome, "message": text.Visible(render.Summary(record))})
		return map[string]any{"timestamp": record.Time, "line": string(line)}, err
	})
	return map[string]any{"logs": lines}, err
}
