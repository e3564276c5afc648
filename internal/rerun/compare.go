package rerun

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func changed[Value comparable](what string, was, now Value) string {
	if was == now {
		return ""
	}
	return fmt.Sprintf("%s: was %v, now %v", what, was, now)
}

func failed(err error) string {
	if err == nil {
		return ""
	}
	return "failed: " + err.Error()
}

// firstDifference takes whether the outputs are known to differ, beyond what was kept of them.
func firstDifference(before, after []byte, known bool) []string {
	was, now := strings.Split(string(before), "\n"), strings.Split(string(after), "\n")
	line := func(lines []string, i int) string {
		if i >= len(lines) {
			return "(the end)"
		}
		return strconv.Quote(text.Clip(lines[i], 200))
	}
	for i := range max(len(was), len(now)) {
		if i >= len(was) || i >= len(now) || was[i] != now[i] {
			return []string{fmt.Sprintf("output, from line %d:", i+1), "- " + line(was, i), "+ " + line(now, i)}
		}
	}
	if known {
		return []string{"output: it differs past the part that is kept, or in which stream it went to"}
	}
	return nil
}

// compareAccounts compares what was seen from outside the two sandboxes.
func (r *run) compareAccounts(before, after []sdk.Record) {
	for _, aspect := range []struct {
		what string
		of   func(sdk.Record) string
	}{
		{"image and policy", func(record sdk.Record) string {
			if record.Type != sdk.RecordSessionStart {
				return ""
			}
			return record.Image + " under " + record.Policy
		}},
		{"programs run", func(record sdk.Record) string {
			if record.Type != wire.RecordExec {
				return ""
			}
			return render.Detail[wire.Exec](record).Program
		}},
		{"destinations", func(record sdk.Record) string { return record.Destination }},
	} {
		was, now := valuesOf(before, aspect.of), valuesOf(after, aspect.of)
		r.compared(aspect.what, onlyIn("only then: ", was, now), onlyIn("only now: ", now, was))
	}
}

func valuesOf(records []sdk.Record, of func(sdk.Record) string) map[string]bool {
	values := map[string]bool{}
	for _, record := range records {
		values[of(record)] = true
	}
	delete(values, "")
	return values
}

func onlyIn(label string, these, others map[string]bool) string {
	only := slices.DeleteFunc(slices.Sorted(maps.Keys(these)), func(value string) bool { return others[value] })
	if len(only) == 0 {
		return ""
	}
	return label + text.Clip(strings.Join(only, ", "), 1000)
}
