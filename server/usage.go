package server

import (
	"context"
	"encoding/csv"
	"io"
	"strconv"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Totalled selects usage totals.
type Totalled struct {
	By    string    `query:"by" enum:"task,customer,identity" default:"task"`
	Since time.Time `query:"since" doc:"Only the hours that begin at or after this"`
	Until time.Time `query:"until" doc:"Only the hours that begin before this"`
}

func (s *Server) usageRoutes() {
	listRoute(s, route{pattern: "GET /v1/quotas", id: "list-quotas", summary: "List quotas with their use"}, s.Sessions.ListQuotas)
	emptyRoute(s, route{pattern: "PUT /v1/quotas", id: "set-quota", summary: "Set a service account's or a customer's quota"},
		func(ctx context.Context, caller *tenants.Caller, in *struct{ Body sdk.QuotaRequest }) error {
			return s.Tenants.SetQuota(ctx, caller, in.Body)
		})

	restRoute(s, route{pattern: "GET /v1/usage", id: "get-usage", summary: "Total the usage by task, customer or identity"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Totalled
			store.Paging
		}) (*sdk.Page[sdk.UsageTotal], error) {
			return s.Sessions.Usage(ctx, caller, sdk.UsageQuery(in.Totalled), in.Paging)
		})
	streamRoute(s, route{pattern: "GET /v1/usage/csv", id: "get-usage-csv", summary: "The same totals as CSV", gives: binary("text/csv")}, sendUsageCSV)
	listRoute(s, route{
		pattern: "GET /v1/usage/feed", id: "usage-feed",
		summary: "Read the hourly usage feed", description: "Entries never change, and each follows the cursor exactly once.",
	}, s.Tenants.UsageFeed)
}

func sendUsageCSV(x exchange, in *Totalled) error {
	return door.SendAttachment(x.w, x.r, "text/csv; charset=utf-8", "usage.csv", func(w io.Writer) error {
		out := csv.NewWriter(w)
		_ = out.Write([]string{in.By, "cpu_seconds", "gib_seconds", "bytes_out", "tokens_in", "tokens_out"}) // a failure shows in Error
		for paging := (store.Paging{Limit: store.MaxPage}); ; {
			page, err := x.Sessions.Usage(x.ctx, x.caller, sdk.UsageQuery(*in), paging)
			if err != nil {
				return err
			}
			for _, total := range page.Items {
				_ = out.Write([]string{
					textCell(total.Key), strconv.FormatFloat(total.CPUSeconds, 'f', 3, 64),
					strconv.FormatFloat(total.GiBSeconds, 'f', 3, 64), strconv.FormatInt(total.BytesOut, 10),
					strconv.FormatInt(total.TokensIn, 10), strconv.FormatInt(total.TokensOut, 10),
				})
			}
			if out.Flush(); page.NextCursor == "" || out.Error() != nil {
				return out.Error()
			}
			paging.Cursor = page.NextCursor
		}
	})
}
