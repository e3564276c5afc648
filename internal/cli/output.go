package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var visible = text.Visible

func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "bulkhead:", visible(fmt.Sprintf(format, args...)))
}

func (a *app) printError(err error) {
	if !a.json {
		note("%v", err)
		return
	}
	var document any = map[string]string{"detail": err.Error()}
	if problem, ok := errors.AsType[*sdk.Problem](err); ok {
		document = problem
	}
	_ = json.NewEncoder(text.JSONWriter{Writer: os.Stderr}).Encode(document)
}

var errOutputClosed = errors.New("the output was closed")

// stdout tells a reader that has left, as `head` does, from a failure.
type stdout struct{}

func (stdout) Write(p []byte) (int, error) {
	n, err := os.Stdout.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = errOutputClosed
	}
	return n, err
}

var jsonOut = text.JSONWriter{Writer: stdout{}}

// print shows a result as JSON, or else as the given lines.
func (a *app) print(result any, lines ...string) error {
	if a.json {
		encoder := json.NewEncoder(jsonOut)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(stdout{}, visible(line)); err != nil {
			return err
		}
	}
	return nil
}

// printTable shows a list as JSON, or else under tab-separated headings.
func printTable[Item any](a *app, items iter.Seq2[Item, error], headings string, row func(Item) []any) error {
	all, err := sdk.Collect(items)
	if err != nil {
		return err
	}
	if a.json {
		return a.print(all)
	}
	return printRows(all, headings, row)
}

func printRows[Item any](all []Item, headings string, row func(Item) []any) error {
	table := tabwriter.NewWriter(stdout{}, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, headings)
	for _, item := range all {
		var cells []string
		for _, value := range row(item) {
			cells = append(cells, visible(cell(value)))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func cell(value any) string {
	var text string
	switch value := value.(type) {
	case time.Time:
		text = value.Local().Format(time.DateTime)
	case *time.Time:
		if value != nil {
			return cell(*value)
		}
	case *int64:
		if value != nil {
			return cell(*value)
		}
	case *float64:
		if value != nil {
			return cell(*value)
		}
	case float64:
		text = strconv.FormatFloat(math.Round(value*1000)/1000, 'f', -1, 64)
	case []string:
		text = strings.Join(value, ",")
	case map[string]string:
		var pairs []string
		for _, name := range slices.Sorted(maps.Keys(value)) {
			pairs = append(pairs, name+"="+value[name])
		}
		return cell(pairs)
	default:
		text = fmt.Sprint(value)
	}
	return cmp.Or(text, "-")
}

// printFields shows one resource with all its fields, under their names in the API.
func (a *app) printFields(resource any) error {
	encoded, err := json.Marshal(resource)
	if err != nil || a.json {
		return cmp.Or(err, a.print(resource))
	}
	// JSON is YAML, and a Node keeps its order.
	var fields yaml.Node
	if err := yaml.Unmarshal(encoded, &fields); err != nil {
		return err
	}
	unstyle(&fields)
	if encoded, err = yaml.Marshal(&fields); err != nil {
		return err
	}
	return a.print(nil, strings.Split(strings.TrimSpace(string(encoded)), "\n")...)
}

// show is printFields for what a call returned.
func (a *app) show(resource any, err error) error {
	if err != nil {
		return err
	}
	return a.printFields(resource)
}

func unstyle(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		unstyle(child)
	}
}
