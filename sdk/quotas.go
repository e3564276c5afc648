package sdk

import (
	"context"
	"iter"
	"net/http"
)

// Quota bounds a tenant, a service account, a customer or a task. A nil field
// sets no bound, and zero allows nothing. Every quota that applies must hold.
type Quota struct {
	MaxSessions       *int64   `json:"max_sessions,omitempty" minimum:"0" doc:"At once"`
	MaxCPUs           *float64 `json:"max_cpus,omitempty" minimum:"0" doc:"Of all sessions at once"`
	MaxMemoryMiB      *int64   `json:"max_memory_mib,omitempty" minimum:"0" doc:"Of all sessions at once"`
	MaxDiskMiB        *int64   `json:"max_disk_mib,omitempty" minimum:"0" doc:"Of all sessions at once"`
	MaxStoredBytes    *int64   `json:"max_stored_bytes,omitempty" minimum:"0" doc:"Artifacts, and commands with their output, while they are kept"`
	MaxStateBytes     *int64   `json:"max_state_bytes,omitempty" minimum:"0" doc:"Snapshots, paused sessions, volumes at their full size, built images and uploads"`
	MaxSessionSeconds *int64   `json:"max_session_seconds,omitempty" minimum:"0" doc:"One session's whole life, extensions included"`
	CreatesPerMinute  *int64   `json:"creates_per_minute,omitempty" minimum:"0" doc:"Sessions"`
	RequestsPerMinute *int64   `json:"requests_per_minute,omitempty" minimum:"0" doc:"Calls of the API"`
}

// What a quota applies to.
const (
	ScopeTenant   = "tenant"
	ScopeAccount  = "account"
	ScopeCustomer = "customer"
	ScopeTask     = "task"
)

// EveryCustomer is the subject of the quota for each customer that has none of its own.
const EveryCustomer = "*"

// QuotaRequest delegates a quota. An empty one removes it.
type QuotaRequest struct {
	Scope   string `json:"scope" enum:"account,customer"`
	Subject string `json:"subject" minLength:"1" maxLength:"128" doc:"A service account's ID or name, a customer, or * for each customer without one"`
	Quota   Quota  `json:"quota"`
}

// QuotaStatus is a quota with what is in use under it.
type QuotaStatus struct {
	Scope   string   `json:"scope" doc:"tenant, account or customer"`
	Subject string   `json:"subject"`
	Quota   Quota    `json:"quota"`
	Used    QuotaUse `json:"used"`
}

// QuotaUse is what is held now.
type QuotaUse struct {
	Sessions    int64   `json:"sessions"`
	CPUs        float64 `json:"cpus"`
	MemoryMiB   int64   `json:"memory_mib"`
	DiskMiB     int64   `json:"disk_mib"`
	StoredBytes int64   `json:"stored_bytes"`
	StateBytes  int64   `json:"state_bytes"`
}

// QuotaExcess says which quota refused a request.
type QuotaExcess struct {
	Name      string  `json:"name" doc:"The quota's field, such as max_sessions"`
	Scope     string  `json:"scope" doc:"tenant, account, customer or task"`
	Subject   string  `json:"subject"`
	Limit     float64 `json:"limit"`
	Used      float64 `json:"used"`
	Requested float64 `json:"requested"`
}

// ListQuotas yields the tenant's quota and those delegated under it.
func (c *Client) ListQuotas(ctx context.Context) iter.Seq2[QuotaStatus, error] {
	return list[QuotaStatus](ctx, c, route("/quotas"), nil)
}

// SetQuota replaces a service account's or a customer's quota.
func (c *Client) SetQuota(ctx context.Context, quota QuotaRequest) error {
	return c.send(ctx, request{method: http.MethodPut, path: route("/quotas"), body: quota})
}
