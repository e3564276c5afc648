package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

const maxTerminalMessage = 1 << 20

type terminalInput struct {
	Resource
	Rows      uint16 `query:"rows" maximum:"10000" doc:"Default: 24"`
	Cols      uint16 `query:"cols" maximum:"10000" doc:"Default: 80"`
	Command   string `query:"command" doc:"Default: a login shell"`
	User      string `query:"user" maxLength:"256"`
	Cwd       string `query:"cwd"`
	ProcessID string `query:"process_id" doc:"Join this command instead of starting one. It then outlives the connection."`
	Offset    int64  `query:"offset" minimum:"0" doc:"With process_id: where in its output to begin"`
}

func (s *Server) terminalRoute() {
	streamRoute(s, route{
		pattern: "GET /v1/sessions/{id}/terminal", id: "terminal", status: http.StatusSwitchingProtocols,
		summary: "Open a terminal over WebSocket",
		description: "Binary messages carry the terminal's bytes both ways. Text messages from the server are the events of a " +
			`command's stream, other than output. The client resizes with {"type":"resize","rows":40,"cols":120}.`,
	}, serveTerminal)
}

func serveTerminal(x exchange, in *terminalInput) error {
	if err := requireUpgrade(x.r); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(x.ctx)
	defer cancel()
	stream, err := x.openTerminal(ctx, in)
	if err != nil {
		return err
	}
	defer stream.Close()
	ref := sessions.ProcessRef{SessionID: in.ID, ProcessID: stream.ProcessID}
	hangUp := in.ProcessID == ""
	defer func() {
		if hangUp {
			_ = x.Sessions.Signal(context.WithoutCancel(ctx), x.caller, ref, "SIGHUP")
		}
	}()
	socket, err := websocket.Accept(x.w, x.r, nil)
	if err != nil {
		return nil // Accept has answered
	}
	defer socket.CloseNow()
	socket.SetReadLimit(maxTerminalMessage)
	go func() {
		defer cancel()
		x.readTerminal(ctx, socket, ref)
	}()

	status, reason := websocket.StatusInternalError, "the terminal was lost"
	_ = x.relayOutput(ctx, stream, func(event sdk.Event) error {
		// Not ctx: the last event says why that ended.
		writing, stop := context.WithTimeout(context.WithoutCancel(ctx), door.StallTimeout)
		defer stop()
		if event.Data != nil {
			return socket.Write(writing, websocket.MessageBinary, event.Data)
		}
		if event.Exit != nil {
			hangUp, status, reason = false, websocket.StatusNormalClosure, fmt.Sprintf("exit status %d", event.Exit.ExitCode)
		} else if event.Error != nil && event.Error.Code == sdk.CodeSessionPaused {
			hangUp = false // the session may be running again by the time that the socket has closed
		}
		err := wsjson.Write(writing, socket, event)
		if err != nil {
			cancel()
		}
		return err
	})
	_ = socket.Close(status, reason)
	return nil
}

func (x exchange) openTerminal(ctx context.Context, in *terminalInput) (*sessions.Stream, error) {
	if in.ProcessID != "" {
		return x.Sessions.Attach(ctx, x.caller, sessions.ProcessRef{SessionID: in.ID, ProcessID: in.ProcessID}, in.Offset)
	}
	return x.Sessions.Start(ctx, x.caller, in.ID, sdk.ProcessRequest{
		ExecRequest: sdk.ExecRequest{Command: in.Command, User: in.User, Cwd: in.Cwd},
		TTY:         &sdk.TTYSize{Rows: in.Rows, Cols: in.Cols},
	}, "")
}

// readTerminal passes the client's messages on until the socket closes.
func (x exchange) readTerminal(ctx context.Context, socket *websocket.Conn, ref sessions.ProcessRef) {
	for {
		// Cancelling a read would close the socket before the last event is out.
		kind, message, err := socket.Read(context.WithoutCancel(ctx))
		if err != nil {
			return
		}
		var control sdk.TerminalControl
		switch {
		case kind == websocket.MessageBinary:
			err = x.Sessions.Type(ctx, x.caller, ref, message)
		case json.Unmarshal(message, &control) == nil && control.Type == sdk.ControlResize:
			// Each is on the record, so each counts as a call.
			if err = x.Tenants.CountRequest(ctx, x.caller); err == nil {
				err = x.Sessions.Resize(ctx, x.caller, ref, control.TTYSize)
			}
		default:
			_ = socket.Close(websocket.StatusUnsupportedData, "send input as binary, and only a resize as text")
			return
		}
		// If the command or session has ended, the output says so. Otherwise, going
		// on would drop keystrokes in silence.
		if err != nil && ctx.Err() == nil && x.door.Explain(ctx, err).Status != http.StatusConflict {
			_ = socket.Close(websocket.StatusInternalError, "input was not delivered: "+x.door.Explain(ctx, err).Code)
			return
		}
	}
}
