package ui

import (
	"context"
	"strings"
	"time"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

const (
	// shownOutput bounds each of a command's or a cell's outputs on a page.
	shownOutput = 256 << 10
	// glance is how long a page listens to a command that is still running.
	glance = 400 * time.Millisecond
)

func (v *visit) commands() templ.Component {
	return v.commandsPage(v.session(), got(v.Sessions.ListProcesses(v.ctx, v.caller, v.id(), v.field("state"), v.paging()))(v))
}

func (v *visit) startCommand() templ.Component {
	request := sdk.ProcessRequest{StdinOpen: v.field("stdin_open") != "", ExecRequest: sdk.ExecRequest{
		Command: v.document("command"), Cwd: v.field("cwd"), User: v.field("user"), Env: v.pairs("env"), TimeoutSeconds: v.decimal("timeout_seconds"),
	}}
	if request.Command == "" {
		v.ok(problem.Invalid("command", "is empty"))
	}
	if !v.valid(request) {
		return nil
	}
	return v.then("sessions", v.id(), "commands", got(v.Sessions.StartInBackground(v.ctx, v.caller, v.id(), request, ""))(v).ID)
}

func (v *visit) processRef() sessions.ProcessRef {
	return sessions.ProcessRef{SessionID: v.id(), ProcessID: v.r.PathValue("process")}
}

func (v *visit) command() templ.Component {
	s, p := v.session(), got(v.Sessions.GetProcess(v.ctx, v.caller, v.processRef()))(v)
	output := &sdk.ExecResult{}
	switch {
	case v.err != nil:
		return nil
	case p.State == sdk.ProcessExited:
		output = got(v.Sessions.Result(v.ctx, v.caller, v.processRef(), ""))(v)
	case p.State == sdk.ProcessRunning && s.State == sdk.StateRunning:
		output = v.outputSoFar()
	}
	return v.commandPage(s, p, output)
}

func (v *visit) outputSoFar() *sdk.ExecResult {
	ctx, cancel := context.WithCancel(v.ctx)
	defer cancel()
	stream, err := v.Sessions.Attach(ctx, v.caller, v.processRef(), 0)
	if !v.ok(err) {
		return &sdk.ExecResult{}
	}
	defer stream.Close()
	defer time.AfterFunc(glance, cancel).Stop()
	heard := map[string][]byte{}
	for event := (sdk.Event{}); err == nil && event.Exit == nil && event.Offset <= 2*shownOutput; event, err = stream.Next() {
		heard[event.Type] = append(heard[event.Type], event.Data...)
	}
	if ctx.Err() == nil {
		v.ok(err)
	}
	stdout, stderr := string(heard[sdk.EventStdout]), string(heard[sdk.EventStderr])
	return &sdk.ExecResult{Stdout: stdout, Stderr: stderr, Truncated: len(stdout)+len(stderr) > shownOutput}
}

// commandState is what the page polls, since each reading of the output is a record.
func (v *visit) commandState() templ.Component {
	if p := got(v.Sessions.GetProcess(v.ctx, v.caller, v.processRef()))(v); v.err == nil && p.State != sdk.ProcessRunning {
		return v.then()
	}
	return nil
}

func (v *visit) signal() templ.Component {
	if request := (sdk.SignalRequest{Signal: v.field("signal")}); v.valid(request) {
		v.ok(v.Sessions.Signal(v.ctx, v.caller, v.processRef(), request.Signal))
	}
	return v.then()
}

func (v *visit) writeStdin() templ.Component {
	input := document(v.r.FormValue("stdin"))
	if input != "" && !strings.HasSuffix(input, "\n") {
		input += "\n"
	}
	v.ok(v.Sessions.WriteStdin(v.ctx, v.caller, v.processRef(), strings.NewReader(input), v.field("close") != ""))
	return v.then()
}

func clipped(output string) string {
	return document(strings.ToValidUTF8(text.Clip(output, shownOutput), "\ufffd"))
}

func ending(exit sdk.Exit) string {
	return "exit " + figure(exit.ExitCode) + either(exit.TimedOut, ", timed out", "") + either(exit.OOMKilled, ", out of memory", "")
}
