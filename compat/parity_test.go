package compat

import (
	"encoding/json"
	"go/ast"
	"go/constant"
	"go/types"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// helpers are the methods that all three SDKs have for an operation, under a name of their own.
var helpers = map[string]string{
	"read-file": "Files.Read", "write-file": "Files.Write", "stat-file": "Files.Stat", "move-file": "Files.Move", "remove-file": "Files.Remove",
	"list-directory": "Files.List", "make-directory": "Files.Mkdir", "watch-directory": "Files.Watch", "read-archive": "Files.ReadArchive", "write-archive": "Files.WriteArchive",
	"stream-records": "Client.FollowRecords", "follow-build": "Client.AwaitBuild", "tunnel": "Client.DialPort",
}

// These give the method by which the CLI, or the console, does what an operation does.
var (
	cliUses = map[string]string{
		"exec": "sdk.Client.ExecStream", "write-stdin": "sdk.Stream.Feed", "resize": "sdk.Terminal.Resize",
		"read-archive": "sdk.Files.DownloadDir", "write-archive": "sdk.Files.UploadDir",
		"list-records": "sdk.Client.SearchRecords", "kill-session": "sdk.Client.Kill", "diff-runs": "sdk.Client.GetRun",
	}
	consoleUses = map[string]string{
		"create-session": "sessions.Service.Create", "get-me": "tenants.Service.Authenticate", "sign-out": "ui.visit.layout",
		"exec": "sessions.Service.StartInBackground", "exec-stream": "sessions.Service.StartInBackground", "stream-code": "sessions.Service.RunCode",
		"resize": "ui.visit.terminal", "stat-file": "sessions.Service.ListDirectory", "follow-build": "builds.Service.ReadLog",
		"get-artifact": "sessions.Service.ListArtifacts", "get-worker": "scheduler.Scheduler.ListWorkers", "list-findings": "ui.visit.findings",
		"list-records": "audit.Service.Search", "stream-records": "ui.visit.laterEvents",
		"prove-inclusion": "audit.Service.Verify", "prove-consistency": "audit.Service.Verify",
	}
)

// forPrograms are an agent's own calls, and wires that only a program can hold. docs/console.md names them.
var forPrograms = strings.Fields("ask report-events renew-token tunnel cdp watch-directory usage-feed tenant-usage-feed")

// operations gives each one's method and path by its ID.
func operations(t *testing.T) map[string]string {
	var document struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	content, err := os.ReadFile(today)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, &document))
	all := map[string]string{}
	for path, methods := range document.Paths {
		for method, operation := range methods {
			all[operation.OperationID] = method + " " + path
		}
	}
	require.NotEmpty(t, all)
	return all
}

// goMethod is the Go SDK's method for an operation, or empty.
func goMethod(id string) string {
	for _, kind := range []reflect.Type{reflect.TypeFor[*sdk.Client](), reflect.TypeFor[*sdk.Files]()} {
		for method := range kind.Methods() {
			name := kind.Elem().Name() + "." + method.Name
			if name == helpers[id] || strings.EqualFold(name, "Client."+strings.ReplaceAll(id, "-", "")) {
				return "sdk." + name
			}
		}
	}
	return ""
}

// servicesByOperation finds the services' methods that each route of the API calls.
func servicesByOperation(t *testing.T) map[string][]string {
	s, all := load(t, "server"), map[string][]string{}
	for _, file := range s.files {
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok && routeID(call) != "" {
				found := map[string]bool{}
				s.methodsIn(call.Args[len(call.Args)-1], found)
				all[routeID(call)] = slices.DeleteFunc(slices.Sorted(maps.Keys(found)), func(name string) bool {
					return !strings.Contains(name, ".Service.") && !strings.Contains(name, ".Scheduler.")
				})
			}
		}
	}
	return all
}

func routeID(call *ast.CallExpr) (id string) {
	for _, argument := range call.Args {
		if literal, ok := argument.(*ast.CompositeLit); ok && types.ExprString(literal.Type) == "route" {
			for _, element := range literal.Elts {
				if field := element.(*ast.KeyValueExpr); types.ExprString(field.Key) == "id" {
					id, _ = strconv.Unquote(types.ExprString(field.Value))
				}
			}
		}
	}
	return id
}

// relayed is the console's pattern of the API's routes that its pages link to.
func relayed(t *testing.T, ui source) *regexp.Regexp {
	for _, file := range ui.files {
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok && spec.Names[0].Name == "relayed" {
				return regexp.MustCompile(constant.StringVal(ui.Types[spec.Values[0].(*ast.CallExpr).Args[0]].Value))
			}
		}
	}
	t.Fatal("the console has no pattern named relayed")
	return nil
}

// The other two SDKs are generated from the operations, which the linters check.
func TestEveryOperationReachesTheGoSDKAndTheCLI(t *testing.T) {
	used := load(t, "internal/cli").methods()
	for id := range operations(t) {
		if assert.NotEmpty(t, goMethod(id), "the Go SDK has no method named after %s", id) {
			assert.True(t, used[goMethod(id)] || used[cliUses[id]], "no command uses %s", id)
		}
	}
}

func TestEveryOperationReachesTheConsole(t *testing.T) {
	ui := load(t, "ui")
	services, used, links := servicesByOperation(t), ui.methods(), relayed(t, ui)
	for id, route := range operations(t) {
		called := len(services[id]) > 0 && !slices.ContainsFunc(services[id], func(method string) bool { return !used[method] })
		path, read := strings.CutPrefix(strings.NewReplacer("{", "", "}", "").Replace(route), "get /v1/")
		assert.True(t, called || (read && links.MatchString(path)) || used[consoleUses[id]] || slices.Contains(forPrograms, id), "no page uses %s, which calls %v", id, services[id])
	}
}
