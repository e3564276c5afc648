package mcp

import (
	"cmp"
	"time"

	mcpsdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

// maxWait is under the minute after which most clients give up.
const maxWait = 50 // seconds

type (
	askInput struct {
		Request string `json:"request" jsonschema:"A method and a URL, such as GET https://docs.example.com/guide"`
		Reason  string `json:"reason" jsonschema:"Why the task needs it. A person reads this."`
	}
	checkInput struct {
		ID          string `json:"id"`
		WaitSeconds *int   `json:"wait_seconds,omitempty" jsonschema:"How long to wait for the decision. Default and most: 50"`
	}
)

func addApprovalTools(tools *mcpsdk.Server) {
	add(tools, &mcpsdk.Tool{
		Name: "ask_for_access", Description: "Ask a person to let one HTTP request out of the sandbox that its policy has blocked. Ask only for what the task needs.",
	}, func(v *visit, in askInput) (*mcpsdk.CallToolResult, error) {
		ask := sdk.Ask{Access: in.Request, Reason: in.Reason}
		id, err := v.sessionFor(door.Check(ask))
		if err != nil {
			return nil, err
		}
		return describeApproval(v.sessions.Ask(v.ctx, v.caller, id, ask))
	})
	add(tools, &mcpsdk.Tool{
		Name: "check_approval", Annotations: readOnly, Description: "Wait for a person's decision on something that was held, or that you asked for.",
	}, func(v *visit, in checkInput) (*mcpsdk.CallToolResult, error) {
		wait := max(min(*cmp.Or(in.WaitSeconds, new(maxWait)), maxWait), 0)
		return describeApproval(v.sessions.Approvals.Get(v.ctx, v.caller, in.ID, time.Duration(wait)*time.Second))
	})
}

func describeApproval(approval *sdk.Approval, err error) (*mcpsdk.CallToolResult, error) {
	if err != nil {
		return nil, err
	}
	switch approval.State {
	case sdk.ApprovalPending:
		return say("Not decided yet. Tell the user that it waits at %s. Call check_approval with the id %s to wait for the decision.", approval.URL, approval.ID), nil
	case sdk.ApprovalApproved, sdk.ApprovalStanding:
		return say("Approved. Now repeat exactly what was held or asked for: %.500s", approval.Action.Summary), nil
	case sdk.ApprovalDenied:
		return say("A person refused it: %s. Do not try it again, or in another way.", cmp.Or(approval.Message, "no reason was given")), nil
	case sdk.ApprovalConsumed:
		return say("It was approved, and that approval has been used. Doing it again takes a new one."), nil
	default:
		return say("It is %s. %s", approval.State, approval.Message), nil
	}
}
