// Package mcp serves a sandbox to a model over the Model Context Protocol. Each tool
// is a call on the services with the task token's authority, and no more.
package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	mcpsdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const instructions = "These tools work in a Linux sandbox whose files and processes last from call to call. " +
	"Its policy decides which hosts it can reach, and some steps wait for a person. " +
	"A refusal says why, and what you can do next. Do not look for a way around one."

type server struct {
	*door.Door
	sessions        *sessions.Service
	protocol        http.Handler
	starting, edits turns.ByKey
}

// New returns the handler of streamable HTTP. It keeps no state, so any server can take any request.
func New(shared *door.Door, services *sessions.Service) http.Handler {
	s := &server{Door: shared, sessions: services}
	tools := mcpsdk.NewServer(&mcpsdk.Implementation{Name: "bulkhead", Version: version.Version}, &mcpsdk.ServerOptions{
		Instructions: instructions, Capabilities: &mcpsdk.ServerCapabilities{Tools: &mcpsdk.ToolCapabilities{}},
	})
	addCommandTools(tools)
	addFileTools(tools)
	addApprovalTools(tools)
	s.protocol = mcpsdk.NewStreamableHTTPHandler(func(*http.Request) *mcpsdk.Server { return tools }, &mcpsdk.StreamableHTTPOptions{
		Stateless: true, MaxRequestBodyBytes: door.MaxJSONBody, StreamKeepAlive: sdk.HeartbeatInterval,
		// A page that rebinds a name to this host has no token, and a proxy on loopback passes its own Host on.
		DisableLocalhostProtection: true,
	})
	return s
}

type visitKey struct{}

// visit is one HTTP request. Its context ends when its client leaves or its token stops working, which the protocol's own does not.
type visit struct {
	*server
	ctx    context.Context
	caller *tenants.Caller
	// asked is the session that the URL names, if any, and notice what the model must hear about the one it got.
	asked, notice string
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	asked := r.URL.Query().Get("session")
	token, err := door.BearerToken(r)
	if err == nil {
		var leave func()
		r, leave, err = s.Enter(r, token, audit.Call{SessionID: asked})
		defer leave()
	}
	caller := door.Caller(r.Context())
	if err == nil && caller.TaskID == "" {
		err = problem.New(sdk.CodeForbidden, "MCP takes a task token, which bounds what a model can reach; `bulkhead mcp` makes one")
	}
	if origin := r.Header.Get("Origin"); err == nil && origin != "" && origin != s.Tenants.URL { // the protocol demands it
		err = problem.New(sdk.CodeForbidden, "MCP takes no request from a web page of another origin")
	}
	if err == nil {
		err = cmp.Or(s.Admit(r.Context(), caller, door.Metered), caller.RequireTenant())
	}
	if err == nil {
		err = readMessage(w, r)
	}
	if err != nil {
		door.WriteProblem(w, r, s.Refuse(r.Context(), err))
		return
	}
	s.protocol.ServeHTTP(door.StallWriter{ResponseWriter: w}, r.WithContext(context.WithValue(r.Context(), visitKey{}, visit{server: s, ctx: r.Context(), caller: caller, asked: asked})))
}

// readMessage refuses a batch, which would be many calls counted as one. The protocol dropped them in 2025.
func readMessage(w http.ResponseWriter, r *http.Request) error {
	if err := door.BufferJSON(w, r); err != nil {
		return err
	}
	body, _ := io.ReadAll(r.Body)
	if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		return problem.Invalid("body", "send one message in each request")
	}
	return nil
}

// add registers a tool. A refusal is its result, so that the model reads it.
func add[Input any](tools *mcpsdk.Server, tool *mcpsdk.Tool, run func(*visit, Input) (*mcpsdk.CallToolResult, error)) {
	mcpsdk.AddTool(tools, tool, func(ctx context.Context, _ *mcpsdk.CallToolRequest, input Input) (*mcpsdk.CallToolResult, any, error) {
		v := ctx.Value(visitKey{}).(visit)
		result, err := run(&v, input)
		if err != nil {
			result = say("%s", advise(v.Refuse(v.ctx, err)))
			result.IsError = true
		}
		if v.notice != "" {
			result.Content = append(result.Content, &mcpsdk.TextContent{Text: v.notice})
		}
		return result, nil, nil
	})
}

func say(format string, args ...any) *mcpsdk.CallToolResult {
	return &mcpsdk.CallToolResult{Content: []mcpsdk.Content{&mcpsdk.TextContent{Text: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\ufffd")}}}
}

// session is the one that the URL or the token names, or else the task's newest. If that has lapsed, or there is none, it starts one.
func (v *visit) session() (string, error) {
	if named := v.caller.SessionIDs(); v.asked != "" || len(named) == 1 {
		return cmp.Or(v.asked, strings.Join(named, "")), nil
	}
	done, err := v.starting.Take(v.ctx, v.caller.TaskID, 1)
	if err != nil {
		return "", err
	}
	defer done()
	for _, states := range [][]string{sdk.LiveStates, nil} {
		newest, err := v.sessions.List(v.ctx, v.caller, sdk.SessionFilter{States: states}, store.Paging{Limit: 1})
		if err != nil {
			return "", err
		} else if len(newest.Items) == 0 {
			continue
		} else if replace, err := v.replaceable(newest.Items[0]); !replace {
			return newest.Items[0].ID, err
		}
	}
	return v.start()
}

// startedLabel marks the sessions that this door started.
const startedLabel = "mcp"

// replaceable reports whether a new session would undo nothing that anybody decided about one that has ended.
func (v *visit) replaceable(session sdk.Session) (bool, error) {
	if session.EndedAt == nil || session.Labels[startedLabel] != "started" || session.EndReason == sdk.EndKilled || session.EndReason == sdk.EndDeleted {
		return false, nil
	}
	restricted, err := v.sessions.Restricted(v.ctx, v.caller, session.ID)
	return !restricted && err == nil, err
}

func (v *visit) start() (string, error) {
	task, err := v.sessions.GetTask(v.ctx, v.caller, v.caller.TaskID)
	if err != nil {
		return "", err
	}
	const idle = 30 * 60 // seconds
	request := sdk.SessionRequest{TimeoutSeconds: max(min(sdk.Seconds(time.Until(task.Deadline))-1, 24*60*60), 1), IdleTimeoutSeconds: idle}
	request.Labels = map[string]string{startedLabel: "started"}
	created, err := v.sessions.Create(v.ctx, v.caller, request, "")
	if refusal, refused := errors.AsType[*sdk.Problem](err); refused && refusal.Quota != nil {
		request.TimeoutSeconds = 0 // which is as much of the default as the quotas leave
		created, err = v.sessions.Create(v.ctx, v.caller, request, "")
	}
	if err != nil {
		return "", err
	}
	v.notice = "A new sandbox was started for this call. It has no files or variables from any earlier one."
	return created.ID, nil
}
