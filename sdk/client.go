// Package sdk is the Go client for Bulkhead, and holds the types of its API.
//
//	client, err := sdk.FromEnv()
//	err = client.WithSession(ctx, sdk.SessionRequest{}, func(session *sdk.Session) error {
//		result, err := client.Exec(ctx, session.ID, sdk.ExecRequest{Command: "python3 -c 'print(6*7)'"})
//		...
//	})
//
// A refusal by the API is a *Problem. errors.Is tells ErrDenied, ErrApprovalRequired,
// ErrQuotaExceeded and ErrKilled apart.
//
// If its reply is lost, a call that is safe to repeat is tried twice more: a read, deleting a
// session, and whatever takes an Idempotency-Key, which covers creates, commands and cells.
// A refusal is never retried, and nor is a download that has begun.
package sdk

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

// The environment variables that FromEnv reads.
const (
	EnvURL    = "BULKHEAD_URL"
	EnvAPIKey = "BULKHEAD_API_KEY"
	EnvTenant = "BULKHEAD_TENANT"
)

// TenantHeader names the tenant that a request acts in.
const TenantHeader = "Bulkhead-Tenant"

// Client calls one deployment with one credential. It is safe for concurrent use.
type Client struct {
	// HTTP may be replaced before first use. It must have no overall timeout,
	// since commands and transfers can be long; use contexts instead.
	HTTP *http.Client
	// Tenant is the ID or name of the tenant to act in. A token from a tenant's
	// own issuer needs it, and so does a person who is in several.
	Tenant string
	// OnHold, if set, is told when a gate holds a call, which then waits for the
	// decision and is made again. Otherwise the call fails with CodeApprovalRequired.
	OnHold func(*Problem)

	url, token, idempotencyKey string
}

// New returns a client for the server at serverURL.
func New(serverURL, token string) (*Client, error) {
	parsed, err := url.Parse(serverURL)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, fmt.Errorf("%q is not a server URL such as http://127.0.0.1:7700", serverURL)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 64
	return &Client{HTTP: &http.Client{Transport: transport}, url: strings.TrimRight(serverURL, "/"), token: token}, nil
}

// FromEnv returns a client for BULKHEAD_URL, BULKHEAD_API_KEY and BULKHEAD_TENANT.
func FromEnv() (*Client, error) {
	if os.Getenv(EnvURL) == "" || os.Getenv(EnvAPIKey) == "" {
		return nil, fmt.Errorf("set %s and %s", EnvURL, EnvAPIKey)
	}
	client, err := New(os.Getenv(EnvURL), os.Getenv(EnvAPIKey))
	if err == nil {
		client.Tenant = os.Getenv(EnvTenant)
	}
	return client, err
}

// WithToken returns a client for the same server with another credential.
func (c *Client) WithToken(token string) *Client {
	return &Client{HTTP: c.HTTP, Tenant: c.Tenant, OnHold: c.OnHold, url: c.url, token: token}
}

// WithIdempotencyKey returns a client for one create, command or cell, which then takes
// effect once however often it is asked for, even across restarts of the caller.
func (c *Client) WithIdempotencyKey(key string) *Client {
	keyed := *c
	keyed.idempotencyKey = key
	return &keyed
}

// request is one call of the API.
type request struct {
	method, path string
	query        url.Values
	// body is nil, an io.Reader to stream, or a value to send as JSON.
	body any
	// idempotent gives a create a key, which makes it safe to send again.
	idempotent bool
	key        string
	// repeatable marks a call that is safe to send again with no key.
	repeatable bool
}

// route builds a path, escaping each ID.
func route(format string, ids ...string) string {
	escaped := make([]any, len(ids))
	for i, id := range ids {
		escaped[i] = url.PathEscape(id)
	}
	return "/v1" + fmt.Sprintf(format, escaped...)
}

func (c *Client) header() http.Header {
	header := http.Header{"Authorization": {"Bearer " + c.token}}
	if c.Tenant != "" {
		header.Set(TenantHeader, c.Tenant)
	}
	return header
}

// openOnce returns the body of a successful reply.
func (c *Client) openOnce(ctx context.Context, r request) (io.ReadCloser, error) {
	req, err := c.newRequest(ctx, r)
	if err != nil {
		return nil, err
	}
	resp, err := c.HTTP.Do(req)
	if err != nil {
		return nil, lostReply{err}
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close()
		return nil, readProblem(resp)
	}
	return resp.Body, nil
}

// readOnce returns the whole of a successful reply.
func (c *Client) readOnce(ctx context.Context, r request) ([]byte, error) {
	body, err := c.openOnce(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	// Reading to the end frees the connection for the next call.
	whole, err := io.ReadAll(body)
	if err != nil {
		return nil, lostReply{err}
	}
	return whole, nil
}

func (c *Client) newRequest(ctx context.Context, r request) (*http.Request, error) {
	if path.Clean(r.path) != r.path {
		return nil, fmt.Errorf("an ID in %q is empty or only dots, so the call would reach another operation", r.path)
	}
	header := c.header()
	if r.key != "" {
		header.Set("Idempotency-Key", r.key)
	}
	body, streamed := r.body.(io.Reader)
	if streamed {
		header.Set("Content-Type", "application/octet-stream")
		if _, closes := body.(io.Closer); closes {
			body = io.NopCloser(body) // it is the caller's to close
		}
	} else if r.body != nil {
		encoded, err := json.Marshal(r.body)
		if err != nil {
			return nil, err
		}
		header.Set("Content-Type", "application/json")
		body = bytes.NewReader(encoded)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, c.url+r.path, body)
	if err != nil {
		return nil, err
	} else if req.Body != nil && req.Body != http.NoBody && req.ContentLength == 0 {
		req.Body = stream.Body{ReadCloser: req.Body}
	}
	req.Header, req.URL.RawQuery = header, r.query.Encode()
	return req, nil
}

func readProblem(resp *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	if err != nil {
		return lostReply{fmt.Errorf("the server answered %s, and broke off: %w", resp.Status, err)}
	}
	var problem Problem
	if json.Unmarshal(body, &problem) != nil || problem.Code == "" {
		return fmt.Errorf("the server answered %s: %.200q", resp.Status, body)
	}
	return &problem
}

// open makes a call whose reply the caller reads as it comes.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	return persist(ctx, c, r, c.openOnce)
}

func call[Reply any](ctx context.Context, c *Client, r request) (*Reply, error) {
	encoded, err := persist(ctx, c, r, c.readOnce)
	if err != nil {
		return nil, err
	}
	reply := new(Reply)
	return reply, json.Unmarshal(encoded, reply)
}

func get[Reply any](ctx context.Context, c *Client, path string) (*Reply, error) {
	return call[Reply](ctx, c, request{method: http.MethodGet, path: path})
}

func create[Reply any](ctx context.Context, c *Client, path string, body any) (*Reply, error) {
	return call[Reply](ctx, c, request{method: http.MethodPost, path: path, body: body, idempotent: true})
}

func (c *Client) remove(ctx context.Context, path string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: path})
}

// send makes a call whose reply is empty.
func (c *Client) send(ctx context.Context, r request) error {
	_, err := persist(ctx, c, r, c.readOnce)
	return err
}

// params builds a query from names and values, leaving out empty values.
func params(pairs ...string) url.Values {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Add(pairs[i], pairs[i+1])
		}
	}
	return query
}

// flag is a boolean for params.
func flag(set bool) string {
	if set {
		return "true"
	}
	return ""
}

// timestamp is a time for params.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}
