package sessions

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Ranges and counts are in the schema of the request's type. These are the rest.
const (
	maxPath       = 4096
	maxArgument   = 128<<10 - 1 // Linux's own limit
	maxArguments  = 1 << 20
	maxEnv        = 256 << 10
	maxLabelValue = 256

	defaultTimeout = 900 // seconds
)

// DefaultLimits are those of a session whose create and template leave them out.
var DefaultLimits = sdk.TemplateDefaults{CPUs: 1, MemoryMiB: 512, DiskMiB: 4096, Processes: 256}

var labelName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_./-]{0,62}$`)

// newSession checks a request and fills in the defaults.
func newSession(request sdk.SessionRequest) (*session, error) {
	row := &session{
		State: sdk.StateStarting, Epoch: 1, Revision: 1, RulesWanted: 1,
		ID: ids.New("ses"), Origin: Origin{RunAs: request.User}, Pauses: Pauses{OnIdle: request.OnIdle},
		Limits: wire.Limits{
			MilliCPUs: int64(math.Round(cmp.Or(request.CPUs, DefaultLimits.CPUs) * 1000)),
			MemoryMiB: cmp.Or(request.MemoryMiB, DefaultLimits.MemoryMiB),
			DiskMiB:   cmp.Or(request.DiskMiB, DefaultLimits.DiskMiB),
			Processes: cmp.Or(request.Processes, DefaultLimits.Processes),
			OutputMiB: cmp.Or(request.OutputMiB, 8),
		},
		Need: scheduler.Need{Pool: request.Pool, Labels: request.PoolLabels}, Sandbox: request.Sandbox, Labels: request.Labels,
		TimeoutSeconds: cmp.Or(request.TimeoutSeconds, defaultTimeout), IdleTimeoutSeconds: request.IdleTimeoutSeconds,
	}
	if row.OnIdle == sdk.OnIdlePause && row.IdleTimeoutSeconds == 0 {
		return nil, problem.Invalid("idle_timeout_seconds", "is required with on_idle=pause")
	}
	return row, cmp.Or(checkEnv(request.Env), tenants.CheckLine("user", request.User), checkAttachments(request.Volumes), checkLabels("labels", row.Labels), checkLabels("pool_labels", request.PoolLabels), checkDirectories("sandbox.writable", row.Sandbox.Writable))
}

func checkText(field, text string, limit int) error {
	switch {
	case len(text) > limit:
		return problem.Invalid(field, "%d bytes is over the limit of %d", len(text), limit)
	case strings.Contains(text, "\x00"):
		return problem.Invalid(field, "must not contain a NUL byte")
	default:
		return nil
	}
}

func checkPath(field, name string) error {
	if name == "" {
		return problem.Invalid(field, "is required")
	}
	return checkText(field, name, maxPath)
}

func checkEnv(env map[string]string) error {
	total := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return problem.Invalid("env", "the name %.100q is empty, or contains = or a NUL byte", name)
		}
		if err := checkText("env."+name[:min(len(name), 100)], name+"="+value, maxArgument); err != nil {
			return err
		}
		total += len(name) + len(value)
	}
	if total > maxEnv {
		return problem.Invalid("env", "%d bytes is over the limit of %d", total, maxEnv)
	}
	return nil
}

func checkLabels(field string, labels map[string]string) error {
	for name, value := range labels {
		if !labelName.MatchString(name) {
			return problem.Invalid(field, "the name %.100q must be 1 to 63 letters, digits and _ . / -", name)
		}
		if !utf8.ValidString(value) {
			return problem.Invalid(field+"."+name, "must be UTF-8")
		}
		if err := checkText(field+"."+name, value, maxLabelValue); err != nil {
			return err
		}
	}
	return nil
}

func checkDirectories(field string, dirs []string) error {
	for i, dir := range dirs {
		if err := checkPath(field, dir); err != nil {
			return err
		}
		if err := policy.CheckDirectory(dir); err != nil {
			return problem.Invalid(field, "%q: %v", dir, err)
		}
		for _, other := range dirs[:i] {
			if within(dir, other) || within(other, dir) {
				return problem.Invalid(field, "%q and %q overlap", other, dir)
			}
		}
	}
	return nil
}

func within(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }

func checkCommand(request sdk.ProcessRequest) error {
	switch hasCommand, hasArgv := request.Command != "", len(request.Argv) > 0; {
	case hasCommand && hasArgv:
		return problem.Invalid("argv", "give either command or argv, not both")
	case !hasCommand && !hasArgv && request.TTY == nil:
		return problem.Invalid("command", "give either command or argv")
	case hasArgv && request.Argv[0] == "":
		return problem.Invalid("argv[0]", "must name a program")
	}
	total := 0
	for i, argument := range request.Argv {
		if err := checkText(fmt.Sprintf("argv[%d]", i), argument, maxArgument); err != nil {
			return err
		}
		total += len(argument)
	}
	if total > maxArguments {
		return problem.Invalid("argv", "%d bytes is over the limit of %d", total, maxArguments)
	}
	return cmp.Or(checkText("command", request.Command, maxArgument), checkText("cwd", request.Cwd, maxPath),
		checkText("user", request.User, maxPath), checkEnv(request.Env))
}
