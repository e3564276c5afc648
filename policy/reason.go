package policy

import (
	"fmt"
	"strings"
)

// decision puts the heaviest cause into words.
func (t *tally) decision(s *subject, stack Stack) Decision {
	d := Decision{Effect: Deny, Code: t.code, Layer: t.layer, Reason: t.reason(s), Level: levels[t.depth]}
	if t.rule != nil {
		d.Rule = t.rule.Name
	}
	if t.weight <= held {
		d.Effect, d.Marks, d.WouldDeny = Allow, sortedSet(t.marks), t.wouldDeny
	}
	if t.weight == held {
		d.Effect = Gate
	}
	if t.weight == missing && s.Channel == ChannelHTTP && !s.path.encodedSlash {
		d.Askable, d.Marks = true, sortedSet(t.marks)
	}
	if d.Effect == Gate || d.Askable {
		if d.Level == LevelBusiness {
			d.Tools = s.calls()
		}
		for _, gate := range t.gates {
			d.Holds = append(d.Holds, gate.rule.Approval.hold(gate.rule.Name, gate.layer, stack.development()))
		}
	}
	if t.code == CodeNoRule && t.weight != bounded || t.code == CodeAmbiguousPath {
		d.Hint = s.hint(t.message)
	}
	return d
}

func (c *cause) reason(s *subject) string {
	what, where := s.String(), ""
	switch m := c.message; {
	case m != nil && m.tool != "":
		what = fmt.Sprintf("the MCP tool %.100q in %s", m.tool, what)
	case m != nil && m.method != "":
		what = fmt.Sprintf("the MCP method %.100q in %s", m.method, what)
	case m != nil && s.writeIn(m).actions != nil && c.code != CodeUnreadableBody:
		what = fmt.Sprintf("the request to %.300s, by %s", s.writeIn(m), what)
	case m != nil && m.field != nil:
		what = fmt.Sprintf("the GraphQL %s %.100q in %s", m.field.operation, m.field.name, what)
	case s.call() != nil:
		what = fmt.Sprintf("the call of %.400s in %s", s.call(), what)
	case s.Query == "service=git-receive-pack" || strings.HasSuffix(s.Path, "/git-receive-pack"):
		what = "the git push in " + what // whose URL alone looks like a fetch's
	}
	if c.layer != "" {
		where = " of " + c.layer
	}
	if c.rule == nil {
		if c.err != nil {
			return fmt.Sprintf("%s is refused: %v", what, c.err)
		}
		return "no rule" + where + " allows " + what
	}
	who := c.rule.title() + where
	switch c.code {
	case CodeDeniedByRule:
		return who + " denies " + what
	case CodeGated:
		return who + " holds " + what + " for a person to approve"
	case CodeConditionError:
		return fmt.Sprintf("the condition of %s failed on %s: %.200q", who, what, c.err)
	case CodeUnreadableBody:
		return fmt.Sprintf("%s must read the body of %s, but %v", who, what, c.err)
	case CodeAmbiguousQuery:
		return fmt.Sprintf("%s must read the query of %s, but %v", who, what, c.err)
	case CodeInspectionRequired:
		return fmt.Sprintf("%s cannot be applied to %s, because %v", who, what, c.err)
	default:
		return who + " allows " + what
	}
}
