package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

const (
	// MaxMessage bounds one JSON message. It fits the largest request of the
	// API with its input encoded as base64.
	MaxMessage = 16 << 20
	// MaxAnswer bounds an error, and what a guest agent answers to most calls.
	MaxAnswer = 64 << 10
)

// Client makes calls over connections that lead to a single peer.
type Client struct {
	transport Transport
	base      string
}

// Transport is what a Client sends through.
type Transport interface {
	http.RoundTripper
	CloseIdleConnections()
}

// OnePeer is the base URL for a transport that can lead to only one place.
const OnePeer = "http://peer"

// Through returns a Client that puts base before each path.
func Through(transport Transport, base string) *Client { return &Client{transport, base} }

// NewClient returns a Client whose connections come from dial.
func NewClient(dial func(context.Context) (net.Conn, error)) *Client {
	return Through(NewTransport(dial), OnePeer)
}

// NewTransport returns one whose connections come from dial.
func NewTransport(dial func(context.Context) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext:            ReadingFirst(func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }),
		DisableCompression:     true,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 16 << 10,
	}
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Open sends a request and returns the body of a successful reply. The request
// is nil, an io.Reader to stream, or a value to encode as JSON. Redirects are
// never followed.
func (c *Client) Open(ctx context.Context, method, path string, request any) (io.ReadCloser, error) {
	body, streamed := request.(io.Reader)
	if !streamed && request != nil {
		encoded, err := json.Marshal(request)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	} else if req.Body != nil && req.Body != http.NoBody && req.ContentLength == 0 {
		req.Body = stream.Body{ReadCloser: req.Body}
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var reported Error
	if json.NewDecoder(io.LimitReader(resp.Body, MaxAnswer)).Decode(&reported) != nil || reported.Code == "" {
		return nil, fmt.Errorf("unexpected status %d", resp.StatusCode)
	}
	return nil, &reported
}

// Call is Open for a JSON reply, which it decodes into reply unless that is nil.
func (c *Client) Call(ctx context.Context, method, path string, request, reply any) error {
	return c.call(ctx, method, path, request, reply, MaxMessage, CodeInternal)
}

// Ask is Call for a reply that a guest agent wrote, of at most limit bytes.
func (c *Client) Ask(ctx context.Context, method, path string, request, reply any, limit int64) error {
	return c.call(ctx, method, path, request, reply, limit, CodeSandboxError)
}

func (c *Client) call(ctx context.Context, method, path string, request, reply any, limit int64, blame string) error {
	body, err := c.Open(ctx, method, path, request)
	if err != nil {
		return err
	}
	defer body.Close()
	if reply == nil {
		reply = new(struct{})
	}
	message, err := io.ReadAll(io.LimitReader(body, limit))
	if err != nil && blame == CodeSandboxError {
		return fmt.Errorf("%w: %w", ErrCutShort, err)
	} else if err != nil {
		return err
	} else if json.Unmarshal(message, reply) != nil {
		return Errorf(blame, "the answer is malformed, or longer than %d bytes", limit)
	}
	return nil
}

// ErrCutShort is a guest agent's reply that began as a success, and then broke off.
var ErrCutShort = errors.New("the answer broke off")

// Decode reads one JSON message of bounded size.
func Decode(r io.Reader, into any) error {
	message, err := io.ReadAll(io.LimitReader(r, MaxMessage))
	if err != nil {
		return err
	}
	return json.Unmarshal(message, into)
}

// ErrBreak makes a Handler break the connection with no answer.
var ErrBreak = errors.New("the call cannot be passed on")

// Handler is an HTTP handler that reports failure by returning it. Once a reply
// has begun, a failure breaks the connection, so it never reads as a clean end.
type Handler func(w *Response, r *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	response := &Response{w: w, control: http.NewResponseController(w)}
	// A peer that hangs up without reading would otherwise leave a write blocked.
	interrupted := make(chan struct{})
	stop := context.AfterFunc(r.Context(), func() {
		_ = response.control.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	err := h(response, r)
	if !stop() {
		<-interrupted
	}
	if err == nil {
		return
	}
	if response.begun || errors.Is(err, ErrBreak) {
		panic(http.ErrAbortHandler)
	}
	reported, ok := errors.AsType[*Error](err)
	if !ok {
		reported = Errorf(CodeInternal, "%v", err)
	}
	// Closing spares the wait for the rest of a refused upload.
	w.Header().Set("Connection", "close")
	w.WriteHeader(http.StatusUnprocessableEntity)
	_ = json.NewEncoder(w).Encode(reported)
}

// Response is the body of a successful reply.
type Response struct {
	w       http.ResponseWriter
	control *http.ResponseController
	begun   bool
}

func (r *Response) Write(p []byte) (int, error) {
	r.begun = true
	return r.w.Write(p)
}

// Flush sends what has been written.
func (r *Response) Flush() error {
	r.begun = true
	return r.control.Flush()
}

// Relay sends on whatever arrives from source, as soon as it arrives.
func (r *Response) Relay(source io.Reader) error {
	return stream.Relay(r, r.Flush, source)
}

// Duplex returns the request's body, and lets the reply begin while another
// goroutine is still reading it.
func (r *Response) Duplex(request *http.Request) io.Reader {
	_ = r.control.EnableFullDuplex()
	return struct{ io.Reader }{request.Body}
}

// JSON writes one value as a line.
func (r *Response) JSON(value any) error { return json.NewEncoder(r).Encode(value) }

// JSONHandler serves a call whose request and reply are both JSON.
func JSONHandler[Request, Reply any](serve func(*http.Request, Request) (Reply, error)) Handler {
	return func(w *Response, r *http.Request) error {
		var request Request
		if err := Decode(r.Body, &request); err != nil {
			return Errorf(CodeInvalid, "malformed request: %v", err)
		}
		reply, err := serve(r, request)
		if err != nil {
			return err
		}
		return w.JSON(reply)
	}
}
