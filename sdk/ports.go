package sdk

import (
	"context"
	"iter"
	"net/http"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"github.com/bulkhead-sandbox/bulkhead/internal/duplex"
)

// A private link's token goes in this header, or once in this query parameter, which sets a cookie.
const (
	LinkTokenHeader    = "Bulkhead-Link-Token"
	LinkTokenParameter = "bulkhead_token"
)

// LinkRequest describes a link to a port.
type LinkRequest struct {
	Port       uint16 `json:"port" minimum:"1" maximum:"65535"`
	TTLSeconds int64  `json:"ttl_seconds,omitempty" minimum:"1" maximum:"604800" doc:"It also ends with its session. Default: 3600"`
	Public     bool   `json:"public,omitempty" doc:"Anyone who knows its host name can use it. The policy must say so."`
}

// Link reaches a port in a sandbox over HTTP and WebSocket, on an origin of its own.
type Link struct {
	ID        string    `json:"id"`
	SessionID string    `json:"session_id"`
	Port      uint16    `json:"port"`
	Public    bool      `json:"public"`
	Origin    string    `json:"origin,omitempty" doc:"Only on create"`
	URL       string    `json:"url,omitempty" doc:"Only on create: for a browser, with the token"`
	Token     string    `json:"token,omitempty" doc:"Only on create: for the header Bulkhead-Link-Token"`
	OwnerID   string    `json:"owner_id"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// CreateLink opens a port that the session's policy allows.
func (c *Client) CreateLink(ctx context.Context, sessionID string, link LinkRequest) (*Link, error) {
	return act[Link](ctx, c, route("/sessions/%s/links", sessionID), link)
}

// ListLinks yields a session's open links, newest first.
func (c *Client) ListLinks(ctx context.Context, sessionID string) iter.Seq2[Link, error] {
	return list[Link](ctx, c, route("/sessions/%s/links", sessionID), nil)
}

// DeleteLink closes a link, and the connections through it.
func (c *Client) DeleteLink(ctx context.Context, id string) error {
	return c.remove(ctx, route("/links/%s", id))
}

// PortConn is a TCP connection to a port in a sandbox. CloseWrite ends its input.
type PortConn = duplex.Conn

// DialPort connects to a port that the session's policy allows, for as long as ctx lasts.
func (c *Client) DialPort(ctx context.Context, sessionID string, port uint16) (PortConn, error) {
	socket, err := c.dialSocket(ctx, route("/sessions/%s/tunnel", sessionID)+"?port="+strconv.Itoa(int(port)))
	if err != nil {
		return nil, err
	}
	return duplex.OverSocket(ctx, socket), nil
}

func (c *Client) dialSocket(ctx context.Context, target string) (*websocket.Conn, error) {
	for {
		socket, resp, err := websocket.Dial(ctx, c.url+target, &websocket.DialOptions{HTTPClient: c.HTTP, HTTPHeader: c.header()}) //nolint:bodyclose // the library owns the body
		if err == nil || resp == nil || resp.StatusCode < http.StatusBadRequest {
			return socket, err
		} else if err := c.awaitHold(ctx, readProblem(resp)); err != nil {
			return nil, err
		}
	}
}
