// Package door is what the front doors share: one authentication, one record of
// refusals, and the same limits on connections, rates, bodies and streams.
package door

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Door lets callers in, and records those that it turns away.
type Door struct {
	Tenants  *tenants.Service
	Audit    *audit.Service
	Log      *slog.Logger
	Throttle *Throttle
}

type (
	callKey   struct{}
	callerKey struct{}
)

// Caller is whom Enter let in, or nil.
func Caller(ctx context.Context) *tenants.Caller {
	caller, _ := ctx.Value(callerKey{}).(*tenants.Caller)
	return caller
}

// Enter authenticates a request, which from then on ends if its credential does. Call says
// what it is about, in case it is refused. The results are of use even with an error.
func (d *Door) Enter(r *http.Request, token string, call audit.Call) (_ *http.Request, leave func(), _ error) {
	ctx, leave := r.Context(), func() {}
	credential := tenants.Credential{Token: token, Tenant: r.Header.Get(sdk.TenantHeader)}
	caller, err := d.Tenants.Authenticate(ctx, credential)
	call.Method, call.Path = r.Method, r.URL.EscapedPath()
	if known, ok := errors.AsType[tenants.Rejection](err); ok {
		call.TenantID, call.TaskID, call.Actor = known.TenantID, cmp.Or(known.TaskID, call.TaskID), known.Actor
	} else if err != nil {
		return r, leave, err
	} else {
		Recognise(ctx)
		call.TenantID, call.TaskID, call.Actor = caller.TenantID, cmp.Or(caller.TaskID, call.TaskID), caller.Actor()
		ctx, leave = d.Tenants.Watch(context.WithValue(ctx, callerKey{}, caller), credential, caller)
	}
	return r.WithContext(context.WithValue(ctx, callKey{}, call)), leave, err
}

// Lane says which allowances a request spends.
type Lane string

// Only Metered is in the quotas. In the others each credential has room of its own, which no other flood can fill.
const (
	Metered Lane = "metered"
	Exempt  Lane = "exempt"
	Kills   Lane = "kills"
)

// Admit counts a known caller's request, which lasts as long as ctx.
func (d *Door) Admit(ctx context.Context, caller *tenants.Caller, lane Lane) (err error) {
	most := d.Throttle.limits.RequestsAtOnce
	shares := map[string]int{string(lane) + " " + caller.Spender(): (most + 1) / 2}
	if lane != Metered {
		err = d.Tenants.CountApart(ctx, caller, string(lane))
	} else if err = d.Tenants.CountRequest(ctx, caller); caller.TenantID != "" {
		shares[caller.TenantID] = most
	}
	if sdk.HasCode(err, sdk.CodeRateLimited) {
		throttled.WithLabelValues("requests_per_minute").Inc()
	}
	if err != nil {
		return err
	}
	return d.Throttle.occupy(ctx, shares)
}

// Explain hides the cause of an unexpected error from the caller, and logs it.
func (d *Door) Explain(ctx context.Context, err error) *sdk.Problem {
	if sdk.HasCode(err, sdk.CodeUnauthenticated) || sdk.HasCode(err, sdk.CodeNotFound) {
		err = cmp.Or(CheckStranger(ctx), err)
	}
	if known, ok := errors.AsType[*sdk.Problem](err); ok {
		return known
	}
	if revoked, ok := errors.AsType[*sdk.Problem](context.Cause(ctx)); ok {
		return revoked
	}
	if ctx.Err() == nil {
		d.Log.Error("a request failed", "error", err)
	}
	return problem.New(sdk.CodeInternal, "the server could not complete the request; its log has the cause")
}

// Refuse is Explain for an error that is a request's whole answer, which is evidence.
func (d *Door) Refuse(ctx context.Context, err error) *sdk.Problem {
	refusal := d.Explain(ctx, err)
	if call, known := ctx.Value(callKey{}).(audit.Call); known && (ctx.Err() == nil || refusal.Code != sdk.CodeInternal) {
		d.Audit.NoteRefusal(ctx, call, refusal)
	}
	return refusal
}

// BearerToken is the credential in a request's Authorization.
func BearerToken(r *http.Request) (string, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || token == "" {
		return "", problem.New(sdk.CodeUnauthenticated, "send a credential in the header Authorization: Bearer")
	}
	return token, nil
}
