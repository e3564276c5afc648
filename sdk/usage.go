package sdk

import (
	"context"
	"io"
	"iter"
	"net/http"
	"net/url"
	"time"
)

// Amounts are what was used. CPU and memory count as reserved, for as long as a session ran.
type Amounts struct {
	CPUSeconds float64 `json:"cpu_seconds"`
	GiBSeconds float64 `json:"gib_seconds" doc:"Of memory"`
	BytesOut   int64   `json:"bytes_out" doc:"Output and files that left sandboxes"`
	TokensIn   int64   `json:"tokens_in" doc:"Sent to models, cached ones included"`
	TokensOut  int64   `json:"tokens_out" doc:"Made by models"`
}

// The values of UsageQuery.By.
const (
	ByTask     = "task"
	ByCustomer = "customer"
	ByIdentity = "identity"
)

// UsageQuery asks for totals over the hours that begin in [Since, Until). Either may be zero.
type UsageQuery struct {
	By           string
	Since, Until time.Time
}

// UsageTotal is the usage of one task, customer or identity.
type UsageTotal struct {
	Key string `json:"key" doc:"The task's ID, the customer, or the ID of the person or service account"`
	Amounts
}

// UsageEntry is one task's usage in one hour. It never changes. Usage that is
// counted late comes as a further entry for the same hour.
type UsageEntry struct {
	Sequence   int64     `json:"sequence" doc:"1, 2, 3 and so on in each tenant, with no gaps"`
	Start      time.Time `json:"start"`
	TaskID     string    `json:"task_id"`
	Customer   string    `json:"customer,omitempty"`
	IdentityID string    `json:"identity_id"`
	Amounts
}

// UsageFeed is the entries that follow a cursor.
type UsageFeed struct {
	Items      []UsageEntry `json:"items" nullable:"false"`
	NextCursor string       `json:"next_cursor" doc:"Never empty. Store it together with the items, and pass it next time."`
}

func (q UsageQuery) values() url.Values {
	return params("by", q.By, "since", timestamp(q.Since), "until", timestamp(q.Until))
}

// GetUsage yields totals, up to this moment.
func (c *Client) GetUsage(ctx context.Context, query UsageQuery) iter.Seq2[UsageTotal, error] {
	return list[UsageTotal](ctx, c, route("/usage"), query.values())
}

// GetUsageCSV streams the same totals as CSV.
func (c *Client) GetUsageCSV(ctx context.Context, query UsageQuery) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/usage/csv"), query: query.values()})
}

// UsageFeed returns up to a thousand entries after cursor; an empty cursor means
// the beginning. There are no more for now when it returns none.
func (c *Client) UsageFeed(ctx context.Context, cursor string) (*UsageFeed, error) {
	return call[UsageFeed](ctx, c, request{method: http.MethodGet, path: route("/usage/feed"), query: params("cursor", cursor, "limit", "1000")})
}
