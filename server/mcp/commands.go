package mcp

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	mcpsdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

const (
	// defaultTimeout is under the minute after which most clients give up.
	defaultTimeout      = 50 // seconds
	maxImages, maxImage = 4, 1 << 20
)

type commandInput struct {
	Command        string  `json:"command" jsonschema:"A bash command line"`
	Cwd            string  `json:"cwd,omitempty" jsonschema:"The directory to run it in"`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"It is killed after this long. Default: 50"`
}

type codeInput struct {
	Code           string  `json:"code"`
	Language       string  `json:"language,omitempty" jsonschema:"python (the default), javascript or bash"`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"It is interrupted after this long. Default: 50"`
	Restart        bool    `json:"restart,omitempty" jsonschema:"Forget this language's variables first"`
}

func addCommandTools(tools *mcpsdk.Server) {
	add(tools, &mcpsdk.Tool{
		Name: "run_command",
		Description: "Run a command in a new shell in the sandbox, and return its output and exit code. It has no input. " +
			"Start a server or a long job with `nohup … >log 2>&1 &`. Long output is cut in the middle.",
	}, (*visit).runCommand)
	add(tools, &mcpsdk.Tool{
		Name: "run_code",
		Description: "Run code as in a notebook: variables last from call to call, and the value of the last expression is returned, " +
			"with any matplotlib figures as images. Use it for calculation and data analysis.",
	}, (*visit).runCode)
}

func (v *visit) runCommand(in commandInput) (*mcpsdk.CallToolResult, error) {
	request := sdk.ExecRequest{Command: in.Command, Cwd: in.Cwd, TimeoutSeconds: cmp.Or(in.TimeoutSeconds, defaultTimeout)}
	id, err := v.sessionFor(door.Check(request))
	if err != nil {
		return nil, err
	}
	output, err := v.sessions.Start(v.ctx, v.caller, id, sdk.ProcessRequest{ExecRequest: request}, "")
	if err != nil {
		return nil, err
	}
	return follow(output, true)
}

func (v *visit) runCode(in codeInput) (*mcpsdk.CallToolResult, error) {
	request := sdk.CodeRequest{Code: in.Code, Language: cmp.Or(in.Language, sdk.LanguagePython), TimeoutSeconds: cmp.Or(in.TimeoutSeconds, defaultTimeout)}
	id, err := v.sessionFor(door.Check(request))
	if err == nil && in.Restart {
		err = v.sessions.RestartContext(v.ctx, v.caller, sessions.ContextRef{SessionID: id, ContextID: request.Language})
	}
	if err != nil {
		return nil, err
	}
	output, err := v.sessions.StartCode(v.ctx, v.caller, id, request, "")
	if err != nil {
		return nil, err
	}
	return follow(output, false)
}

// sessionFor starts no session for a call that is at fault.
func (v *visit) sessionFor(fault error) (string, error) {
	if fault != nil {
		return "", fault
	}
	return v.session()
}

func follow(output *sessions.Stream, withCode bool) (*mcpsdk.CallToolResult, error) {
	defer output.Close()
	var shown excerpt
	var images []mcpsdk.Content
	for {
		event, err := output.Next()
		switch shown.add(event.Data); {
		case err != nil:
			return nil, err
		case event.Missing > 0:
			shown.total += event.Missing
		case event.Exception != nil:
			shown.add([]byte(event.Exception.Traceback + "\n"))
		case event.Result != nil:
			shown.add([]byte(event.Result.Text + "\n"))
			if picture := append(event.Result.PNG, event.Result.JPEG...); len(images) < maxImages && imageOf(picture) != nil {
				images = append(images, imageOf(picture))
			} else if len(picture) > 0 {
				shown.add([]byte("[That image is left out: a call returns at most four, of 1 MiB each.]\n"))
			}
		case event.Exit != nil:
			result := say("%s", strings.TrimPrefix(strings.TrimRight(shown.String(), "\n")+describeExit(*event.Exit, withCode || shown.total == 0)+explainRefusals(output.Refusals), "\n"))
			result.Content, result.IsError = append(result.Content, images...), event.Exit.ExitCode != 0
			return result, nil
		}
	}
}

// imageOf is nil unless the bytes are of a kind and a size that models take.
func imageOf(content []byte) mcpsdk.Content {
	if kind := http.DetectContentType(content); len(content) <= maxImage && slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return &mcpsdk.ImageContent{Data: content, MIMEType: kind}
	}
	return nil
}

func describeExit(exit sdk.Exit, withCode bool) string {
	switch {
	case exit.TimedOut:
		return "\n[It timed out. Raise timeout_seconds, or run it in the background.]"
	case exit.OOMKilled:
		return fmt.Sprintf("\n[Exit code %d. A process was killed, because the sandbox ran out of memory.]", exit.ExitCode)
	case withCode:
		return fmt.Sprintf("\n[Exit code %d]", exit.ExitCode)
	default:
		return ""
	}
}
