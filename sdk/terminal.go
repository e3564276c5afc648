package sdk

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// TerminalOptions describe a terminal to open.
type TerminalOptions struct {
	Size TTYSize
	// Command runs in place of a login shell.
	Command, User, Cwd string
	// ProcessID joins a running command that has a TTY, from Offset on. Unlike a
	// terminal of its own, that command outlives the connection.
	ProcessID string
	Offset    int64
}

// TerminalControl is a text message from the client. Binary messages are input.
type TerminalControl struct {
	Type string `json:"type"`
	TTYSize
}

// ControlResize is the one value of TerminalControl.Type.
const ControlResize = "resize"

// Terminal is a connection to a command's terminal.
type Terminal struct {
	ProcessID string
	// Exit is set once Read has returned io.EOF.
	Exit *Exit

	ctx     context.Context
	socket  *websocket.Conn
	pending []byte
}

// Terminal connects to a terminal, for as long as ctx lasts.
func (c *Client) Terminal(ctx context.Context, sessionID string, options TerminalOptions) (*Terminal, error) {
	query := params("command", options.Command, "user", options.User, "cwd", options.Cwd,
		"rows", strconv.Itoa(int(options.Size.Rows)), "cols", strconv.Itoa(int(options.Size.Cols)),
		"process_id", options.ProcessID, "offset", strconv.FormatInt(options.Offset, 10))
	socket, err := c.dialSocket(ctx, route("/sessions/%s/terminal", sessionID)+"?"+query.Encode())
	if err != nil {
		return nil, err
	}
	socket.SetReadLimit(1 << 20)
	var start Event
	if err := wsjson.Read(ctx, socket, &start); err != nil {
		_ = socket.CloseNow()
		return nil, err
	}
	return &Terminal{ProcessID: start.ProcessID, ctx: ctx, socket: socket}, nil
}

// Read returns what the terminal shows. It returns io.EOF only after an exit.
func (t *Terminal) Read(p []byte) (int, error) {
	for len(t.pending) == 0 {
		if t.Exit != nil {
			return 0, io.EOF
		}
		if err := t.receive(); err != nil {
			return 0, err
		}
	}
	n := copy(p, t.pending)
	t.pending = t.pending[n:]
	return n, nil
}

func (t *Terminal) receive() error {
	ctx, cancel := context.WithTimeout(t.ctx, 6*HeartbeatInterval)
	defer cancel()
	kind, message, err := t.socket.Read(ctx)
	if err != nil {
		return fmt.Errorf("%w: %s", ErrStreamBroken, err.Error())
	}
	if kind == websocket.MessageBinary {
		t.pending = message
		return nil
	}
	var event Event
	if err := json.Unmarshal(message, &event); err != nil {
		return err
	}
	if event.Error != nil {
		return event.Error
	}
	t.Exit = event.Exit
	return nil
}

// Write types on the terminal.
func (t *Terminal) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, 64<<10) {
		if err := t.socket.Write(t.ctx, websocket.MessageBinary, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Resize changes the terminal's size.
func (t *Terminal) Resize(size TTYSize) error {
	return wsjson.Write(t.ctx, t.socket, TerminalControl{ControlResize, size})
}

// Close hangs up.
func (t *Terminal) Close() error { return t.socket.CloseNow() }
