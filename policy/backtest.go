package policy

import (
	"slices"
	"strings"
)

// What a policy would have changed about a recorded request.
const (
	VerdictSame       = "same"
	VerdictNowAllowed = "now allowed"
	VerdictNowDenied  = "now denied"
	VerdictNowGated   = "now gated"
	VerdictUnknown    = "unknown" // it turns on a body that was not recorded
)

var denialCodes = []string{
	"", CodeNoRule, CodeDeniedByRule, CodeWrongPurpose, CodeConditionError, CodeUnreadableBody, CodeAmbiguousPath,
	CodeAmbiguousQuery, CodeMethodOverride, CodeInspectionRequired, CodeInvalidRequest,
}

// Backtest decides a recorded request again, under one policy alone.
func Backtest(p *Policy, o Observed) (decision Decision, verdict string) {
	return BacktestStack(Stack{{Name: "the policy", Policy: p}}, o)
}

// BacktestStack is Backtest with the ceilings and narrowings that would also apply.
func BacktestStack(stack Stack, o Observed) (decision Decision, verdict string) {
	// No policy lifts the gateway's own refusals, such as of a guarded address.
	if o.Decision.Effect == Deny && !slices.Contains(denialCodes, o.Decision.Code) {
		return o.Decision, VerdictSame
	}
	decision = Decide(stack, o.Request)
	body := o.Request.Body
	omitted := body != nil && body.Omitted && len(body.JSON) == 0
	switch {
	case decision.Code == CodeUnreadableBody && (body == nil || omitted || strings.HasSuffix(decision.Reason, errNotRead.Error())):
		return decision, VerdictUnknown
	case decision.Effect == o.Decision.Effect:
		return decision, VerdictSame
	case omitted && o.Decision.Code == CodeMethodOverride:
		return decision, VerdictUnknown
	case decision.Effect == Allow:
		return decision, VerdictNowAllowed
	case decision.Effect == Gate:
		return decision, VerdictNowGated
	default:
		return decision, VerdictNowDenied
	}
}
