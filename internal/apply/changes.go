package apply

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// valueChange words the difference between two values, if there is one.
func valueChange(key, was, is string) []sdk.PolicyChange {
	switch was {
	case is:
		return nil
	case "":
		return []sdk.PolicyChange{{Message: key + ": " + is}}
	default:
		return []sdk.PolicyChange{{Message: key + ": " + was + " -> " + cmp.Or(is, "none")}}
	}
}

// listChange is valueChange for two sets.
func listChange(key string, was, is []string) (changes []sdk.PolicyChange) {
	note := func(verb string, values, without []string) {
		values = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return slices.Contains(without, value) })
		if len(values) > 0 {
			changes = append(changes, sdk.PolicyChange{Message: key + ": " + verb + " " + strings.Join(values, ", ")})
		}
	}
	note("add", is, was)
	note("remove", was, is)
	return changes
}
