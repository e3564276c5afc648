package apply

import (
	"context"
	"errors"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// Run makes the planned changes, and notes in each item what came of it. One that is held
// or fails does not stop the others.
func (p *Plan) Run(ctx context.Context, client *sdk.Client) {
	impatient := *client
	impatient.OnHold = nil
	p.ran = true
	uncreated := map[string]bool{}
	for _, item := range p.Items {
		switch {
		case item.State != Planned:
		case item.Action == Delete && uncreated[item.Kind]: // or half a rename would be an outage
			item.Reason = "kept until every new " + item.Kind + " exists, as one may be its successor"
		default:
			item.settle(item.do(ctx, &impatient, item))
		}
		if item.Action == Create && item.State != Applied {
			uncreated[item.Kind] = true
		}
	}
}

func (item *Item) settle(err error) {
	if item.State = Applied; err == nil {
		return
	}
	item.State, item.Reason = Failed, err.Error()
	refusal, refused := errors.AsType[*sdk.Problem](err)
	if !refused {
		return
	}
	item.Reason, item.ApprovalID, item.ApprovalURL = refusal.Detail, refusal.ApprovalID, refusal.ApprovalURL
	switch refusal.Code {
	case sdk.CodeApprovalRequired:
		item.State, item.Reason = Pending, "apply again once it is approved"
	case sdk.CodeTooManyApprovals:
		item.State, item.Reason = Pending, "not asked for yet: "+refusal.Detail
	case sdk.CodeForbidden, sdk.CodeApprovalDenied:
		item.State = Refused
	}
}
