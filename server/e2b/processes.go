package e2b

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type (
	selector struct{ PID int32 }
	terminal struct{ Size struct{ Cols, Rows uint16 } }
	// selected is a request about one process.
	selected struct{ Process selector }
)

func (t *terminal) size() *sdk.TTYSize {
	if t == nil {
		return nil
	}
	return &sdk.TTYSize{Rows: t.Size.Rows, Cols: t.Size.Cols}
}

func (d *Door) processRoutes() {
	const service = "process.Process/"
	d.inside("GET /health", call.health)
	streaming(d, service+"Start", call.start)
	streaming(d, service+"Connect", call.attach)
	unary(d, service+"List", call.listProcesses)
	unary(d, service+"SendInput", func(c call, asked struct {
		selected
		Input struct{ Stdin, Pty []byte }
	}) (any, error) {
		return c.onProcess(asked.Process, func(ref sessions.ProcessRef) error {
			return c.sessions.WriteStdin(c.ctx, c.caller, ref, bytes.NewReader(append(asked.Input.Stdin, asked.Input.Pty...)), false)
		})
	})
	unary(d, service+"CloseStdin", func(c call, asked selected) (any, error) {
		return c.onProcess(asked.Process, func(ref sessions.ProcessRef) error {
			return c.sessions.WriteStdin(c.ctx, c.caller, ref, http.NoBody, true)
		})
	})
	unary(d, service+"SendSignal", func(c call, asked struct {
		selected
		Signal string
	}) (any, error) {
		return c.onProcess(asked.Process, func(ref sessions.ProcessRef) error {
			return c.sessions.Signal(c.ctx, c.caller, ref, strings.TrimPrefix(asked.Signal, "SIGNAL_"))
		})
	})
	unary(d, service+"Update", func(c call, asked struct {
		selected
		Pty terminal
	}) (any, error) {
		if err := door.Check(*asked.Pty.size()); err != nil {
			return nil, err
		}
		return c.onProcess(asked.Process, func(ref sessions.ProcessRef) error { return c.sessions.Resize(c.ctx, c.caller, ref, *asked.Pty.size()) })
	})
}

func (c call) start(asked struct {
	Process struct {
		Cmd, Cwd string
		Args     []string
		Envs     map[string]string
	}
	Pty   *terminal
	Stdin *bool
}) (*feed, error) {
	request := sdk.ProcessRequest{TTY: asked.Pty.size(), StdinOpen: !is(asked.Stdin, false), ExecRequest: sdk.ExecRequest{
		Argv: append([]string{asked.Process.Cmd}, asked.Process.Args...), Env: c.env(asked.Process.Envs), User: c.user(),
	}}
	if asked.Process.Cwd != "" {
		request.Cwd = fromHome(asked.Process.Cwd)
	}
	milliseconds, err := strconv.ParseUint(cmp.Or(c.r.Header.Get("Connect-Timeout-Ms"), "0"), 10, 64)
	if request.TimeoutSeconds = float64(milliseconds) / 1000; err != nil {
		return nil, problem.Invalid("Connect-Timeout-Ms", "must be a whole number")
	} else if err := door.Check(request); err != nil {
		return nil, err
	}
	output, err := c.sessions.Start(c.ctx, c.caller, c.sessionID, request, "")
	if err != nil {
		return nil, err
	}
	return feedOf(output, request.TTY != nil), nil
}

// attach gives the output from its start, as far as that is kept.
func (c call) attach(asked selected) (*feed, error) {
	process, err := c.findProcess(asked.Process)
	if err != nil {
		return nil, err
	}
	output, err := c.sessions.Attach(c.ctx, c.caller, sessions.ProcessRef{SessionID: c.sessionID, ProcessID: process.ID}, 0)
	if err != nil {
		return nil, err
	}
	return feedOf(output, process.TTY), nil
}

func processEvent(kind string, content any) any {
	return map[string]any{"event": map[string]any{kind: content}}
}

func feedOf(output *sessions.Stream, tty bool) *feed {
	exited := false
	return &feed{
		first: processEvent("start", map[string]int32{"pid": output.PID}), keepalive: processEvent("keepalive", none{}), close: output.Close,
		next: func() (any, error) {
			for !exited {
				switch event, err := output.Next(); {
				case err != nil:
					return nil, err
				case event.Exit != nil && event.Exit.TimedOut:
					return nil, errDeadline
				case event.Exit != nil:
					exited = true
					return processEvent("end", endEvent(*event.Exit, output.Signalled)), nil
				case len(event.Data) > 0 && tty:
					return processEvent("data", map[string][]byte{"pty": event.Data}), nil
				case len(event.Data) > 0:
					return processEvent("data", map[string][]byte{event.Type: event.Data}), nil
				}
			}
			return nil, io.EOF
		},
	}
}

func endEvent(exit sdk.Exit, signalled bool) map[string]any {
	code, status := exit.ExitCode, fmt.Sprintf("exit status %d", exit.ExitCode)
	if signalled {
		code, status = -1, "signal: "+syscall.Signal(exit.ExitCode-128).String()
	}
	if exit.OOMKilled {
		status += "; a process ran out of memory"
	}
	event := map[string]any{"exitCode": code, "exited": !signalled, "status": status}
	if code != 0 {
		event["error"] = status
	}
	return event
}

// running leaves out cells, which share their interpreter's PID.
func (c call) running() ([]sdk.Process, error) {
	page, err := c.sessions.ListProcesses(c.ctx, c.caller, c.sessionID, sdk.ProcessRunning, store.Paging{Limit: store.MaxPage})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(page.Items, func(p sdk.Process) bool { return p.ContextID != "" || p.PID == 0 }), nil
}

func (c call) findProcess(wanted selector) (*sdk.Process, error) {
	all, err := c.running()
	if i := slices.IndexFunc(all, func(p sdk.Process) bool { return p.PID == wanted.PID }); i >= 0 {
		return &all[i], nil
	}
	return nil, cmp.Or(err, error(problem.New(sdk.CodeProcessNotFound, "no command with the PID %d is running", wanted.PID)))
}

func (c call) onProcess(wanted selector, act func(sessions.ProcessRef) error) (any, error) {
	process, err := c.findProcess(wanted)
	if err != nil {
		return nil, err
	}
	return none{}, act(sessions.ProcessRef{SessionID: c.sessionID, ProcessID: process.ID})
}

func (c call) listProcesses(none) (any, error) {
	all, err := c.running()
	if err != nil {
		return nil, err
	}
	shown, err := showAll(all, func(p sdk.Process) (map[string]any, error) {
		argv := p.Argv
		if len(argv) == 0 {
			argv = []string{"/bin/bash", "-c", p.Command}
		}
		return map[string]any{"pid": p.PID, "config": map[string]any{"cmd": argv[0], "args": argv[1:]}}, nil
	})
	return map[string]any{"processes": shown}, err
}
