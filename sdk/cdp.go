package sdk

import (
	"context"

	"github.com/coder/websocket"
)

// BrowserPort is where the browser template's Chromium takes CDP.
const BrowserPort = 9222

// maxCDPMessage leaves room for the screenshot of a long page.
const maxCDPMessage = 64 << 20

// CDP carries the messages of the Chrome DevTools Protocol, each a JSON object.
type CDP struct{ socket *websocket.Conn }

// CDP connects to a session's Chromium. The policy must open BrowserPort.
func (c *Client) CDP(ctx context.Context, sessionID string) (*CDP, error) {
	socket, err := c.dialSocket(ctx, route("/sessions/%s/cdp", sessionID))
	if err != nil {
		return nil, err
	}
	socket.SetReadLimit(maxCDPMessage)
	return &CDP{socket}, nil
}

// Send sends one message.
func (c *CDP) Send(ctx context.Context, message []byte) error {
	return c.socket.Write(ctx, websocket.MessageText, message)
}

// Receive returns the next reply or event. One over 64 MiB ends the connection.
func (c *CDP) Receive(ctx context.Context) ([]byte, error) {
	_, message, err := c.socket.Read(ctx)
	return message, err
}

// Close hangs up, and leaves the browser running.
func (c *CDP) Close() error { return c.socket.CloseNow() }
