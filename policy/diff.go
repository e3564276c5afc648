package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Changes is how one policy differs from another.
type Changes struct {
	// Widens is false only if the new policy is proven to grant nothing more.
	Widens bool     `json:"widens"`
	Items  []Change `json:"items"`
}

// Change is one difference.
type Change struct {
	Widens  bool   `json:"widens"`
	Message string `json:"message"`
}

func (c *Changes) add(widens bool, format string, args ...any) {
	c.Widens = c.Widens || widens
	c.Items = append(c.Items, Change{widens, fmt.Sprintf(format, args...)})
}

// Diff compares two policies, or two limits.
func Diff(before, after *Policy) Changes {
	c := Changes{Items: []Change{}}
	if before.limit != after.limit {
		c.add(true, "a policy and a limit cannot be compared")
		return c
	}
	c.settings(before, after)
	c.images(before.Images, after.Images)
	diffGrants(&c, "the volumes", after.limit, before.Volumes, after.Volumes)
	diffGrants(&c, "the ports", after.limit, before.Ports, after.Ports)
	c.rules(before, after)
	c.steps(before.Steps, after.Steps)
	c.triggers(before.Kill, after.Kill)
	c.assurance(before.Assurance, after.Assurance)
	return c
}

func (c *Changes) settings(before, after *Policy) {
	if before.Tier != after.Tier {
		c.add(true, "the tier changes from %s to %s", cmp.Or(before.Tier, "none"), cmp.Or(after.Tier, "none"))
	}
	if before.Mode != after.Mode {
		c.add(after.Audits(), "the mode changes to %s", cmp.Or(after.Mode, ModeEnforce))
	}
	if !slices.Equal(before.Purposes, after.Purposes) {
		c.add(!subset(after.Purposes, before.Purposes), "the purposes change from %s to %s", listOr(before.Purposes, "any"), listOr(after.Purposes, "any"))
	}
	if before.Sandbox.Root != after.Sandbox.Root {
		c.add(after.Sandbox.Root, "root changes to %t", after.Sandbox.Root)
	}
	if was, is := before.Sandbox.Writable, after.Sandbox.Writable; !slices.Equal(was, is) {
		isNew := func(dir string) bool {
			return !slices.ContainsFunc(was, func(old string) bool { return within(dir, old) })
		}
		c.add(len(was) > 0 && (len(is) == 0 || slices.ContainsFunc(is, isNew)),
			"the writable directories change from %s to %s", listOr(was, "any"), listOr(is, "any"))
	}
	for _, use := range after.Secrets {
		if !slices.Contains(before.Secrets, use) {
			c.add(!before.usesSecret(use.Name), "secret %q is added as $%s", use.Name, use.Env)
		}
	}
	for _, use := range before.Secrets {
		if !slices.Contains(after.Secrets, use) {
			// Its hosts then take any credential, such as that of someone else's account.
			c.add(!after.usesSecret(use.Name) && slices.ContainsFunc(after.Rules, func(rule Rule) bool { return rule.Effect == Allow }),
				"secret %q is removed from $%s", use.Name, use.Env)
		}
	}
	old, now := before.Budgets, after.Budgets
	for i, key := range budgetKeys {
		if was, is := *old.amounts()[i], *now.amounts()[i]; was != is {
			c.add(was != 0 && (is == 0 || is > was), "the budget %s changes from %s to %s", key, amount(was), amount(is))
		}
	}
}

func listOr(items []string, none string) string { return cmp.Or(strings.Join(items, ", "), none) }

func amount(n int64) string {
	if n == 0 {
		return "unbounded"
	}
	return fmt.Sprint(n)
}

// ruleID tells rules and gates apart, since they may share names.
type ruleID struct {
	gate bool
	name string
}

func (r *Rule) id() ruleID { return ruleID{r.Effect == "", r.Name} }

func (c *Changes) rules(before, after *Policy) {
	if before.limit && before.allows && !after.allows {
		c.add(true, "with no allow rule left, the limit no longer bounds what passes")
	}
	was, is := newRuleSet(before), newRuleSet(after)
	for _, r := range after.index.rules {
		old := was.named[r.id()]
		switch {
		case old == nil:
			c.rule(r, "added", was.gains(r))
		case old.content() != r.content():
			c.rule(r, "changed", cmp.Or(was.gains(r), is.loses(old)))
		}
	}
	for _, r := range before.index.rules {
		if is.named[r.id()] == nil {
			c.rule(r, "removed", is.loses(r))
		}
	}
}

func (c *Changes) rule(r *Rule, verb, widening string) {
	if widening == "" {
		c.add(false, "%s is %s", r.title(), verb)
	} else {
		c.add(true, "%s is %s: %s", r.title(), verb, widening)
	}
}
