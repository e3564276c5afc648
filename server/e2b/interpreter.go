package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

func languageOf(name string) string {
	if name = strings.ToLower(name); name == "js" {
		return sdk.LanguageJavaScript
	}
	return name
}

func (d *Door) interpreterRoutes() {
	d.inside("POST /execute", call.execute)
	d.inside("POST /contexts", func(c call) error {
		return answer(c, http.StatusOK, func(c call, asked struct{ Language, Cwd string }) (any, error) {
			return c.sessions.CreateContext(c.ctx, c.caller, c.sessionID, sdk.ContextRequest{Language: languageOf(asked.Language), Cwd: asked.Cwd}, "")
		})
	})
	d.inside("GET /contexts", func(c call) error {
		page, err := c.sessions.ListContexts(c.ctx, c.caller, c.sessionID)
		if err == nil {
			door.WriteJSON(c.w, http.StatusOK, page.Items)
		}
		return err
	})
	ref := func(c call) sessions.ContextRef {
		return sessions.ContextRef{SessionID: c.sessionID, ContextID: c.r.PathValue("context")}
	}
	d.inside("DELETE /contexts/{context}", func(c call) error { return c.sessions.DeleteContext(c.ctx, c.caller, ref(c)) })
	d.inside("POST /contexts/{context}/restart", func(c call) error { return c.sessions.RestartContext(c.ctx, c.caller, ref(c)) })
}

type line = map[string]any

func (c call) execute() error {
	var asked struct {
		Code, Language string
		ContextID      string            `json:"context_id"`
		EnvVars        map[string]string `json:"env_vars"`
	}
	if err := door.BufferJSON(c.w, c.r); err != nil {
		return err
	} else if err := decode(c.r.Body, &asked); err != nil {
		return err
	}
	request := sdk.CodeRequest{Code: asked.Code, Language: languageOf(asked.Language), ContextID: asked.ContextID, Env: c.env(asked.EnvVars)}
	if err := door.Check(request); err != nil {
		return err
	}
	output, err := c.sessions.StartCode(c.ctx, c.caller, c.sessionID, request, "")
	if err != nil {
		return err
	}
	defer output.Close()
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	c.w.Header().Set("X-Accel-Buffering", "no")
	cell := &cell{output: output, split: map[string][]byte{}}
	_ = door.WithHeartbeats(c.writeLine, line{"type": "keepalive"}, func() (line, bool) {
		next, err := cell.next()
		if err != nil {
			failure := message(c.Explain(c.ctx, err))
			return line{"type": "error", "name": "SandboxError", "value": failure, "traceback": failure}, true
		}
		return next, cell.finished
	})
	if !cell.finished {
		c.interrupt(output.ProcessID)
	}
	return nil
}

// interrupt stops a cell whose client has left, which is how E2B's clients time one out. It wakes no sandbox to do so.
func (c call) interrupt(processID string) {
	ctx := context.WithoutCancel(c.ctx)
	if session, err := c.sessions.Get(ctx, c.caller, c.sessionID); err == nil && session.State == sdk.StateRunning && c.r.Context().Err() != nil {
		_ = c.sessions.Signal(ctx, c.caller, sessions.ProcessRef{SessionID: c.sessionID, ProcessID: processID}, "SIGINT")
	}
}

// writeLine sends ASCII alone, since clients decode each chunk by itself.
func (c call) writeLine(message line) error {
	encoded, err := json.Marshal(message)
	escaped := make([]byte, 0, len(encoded)+1)
	for _, r := range string(encoded) {
		if r < utf8.RuneSelf {
			escaped = append(escaped, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	out := door.StallWriter{ResponseWriter: c.w}
	_, failed := out.Write(append(escaped, '\n'))
	return cmp.Or(err, failed, out.Flush())
}

type cell struct {
	output *sessions.Stream
	// split holds the start of a character that is not whole yet, for each output.
	split    map[string][]byte
	finished bool
}

func (c *cell) next() (line, error) {
	for {
		event, err := c.output.Next()
		switch event.Type {
		case sdk.EventCell:
			return line{"type": "number_of_executions", "execution_count": event.ExecutionCount}, nil
		case sdk.EventStdout, sdk.EventStderr:
			all := append(c.split[event.Type], event.Data...)
			whole := text.WholeRunes(all)
			if c.split[event.Type] = all[len(whole):]; len(whole) > 0 {
				return line{"type": event.Type, "text": string(whole), "timestamp": time.Now().UnixNano()}, nil
			}
		case sdk.EventGap:
			return line{"type": "stderr", "text": fmt.Sprintf("[%d bytes of output are missing]\n", event.Missing), "timestamp": time.Now().UnixNano()}, nil
		case sdk.EventResult:
			return resultLine(*event.Result)
		case sdk.EventException:
			return line{"type": "error", "name": event.Exception.Name, "value": event.Exception.Value, "traceback": event.Exception.Traceback}, nil
		default:
			c.finished = err == nil
			return line{"type": "end_of_execution"}, err
		}
	}
}

// resultLine gives a table by column. The other forms have the same names in both APIs.
func resultLine(result sdk.RichResult) (line, error) {
	shown := line{"type": "result", "is_main_result": result.Main}
	if table := result.Table; table != nil {
		columns := map[string][]any{}
		for _, row := range table.Rows {
			for i, value := range row[:min(len(row), len(table.Columns))] {
				columns[table.Columns[i]] = append(columns[table.Columns[i]], value)
			}
		}
		shown["data"] = columns
	}
	result.Main, result.Table = false, nil
	var forms map[string]json.RawMessage
	encoded, err := json.Marshal(result)
	err = cmp.Or(err, json.Unmarshal(encoded, &forms))
	for name, form := range forms {
		shown[name] = form
	}
	return shown, err
}
