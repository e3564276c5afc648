package tunnel

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"time"

	"github.com/coder/websocket"
	"github.com/hashicorp/yamux"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const dialTimeout = 10 * time.Second

// Dialer is a worker's way to its servers. A refusal by one comes back as a *wire.Error.
type Dialer struct {
	// Transport is nil for the default one.
	Transport http.RoundTripper
	Secret    string
}

// client follows no redirect, which could take the secret elsewhere.
func (d Dialer) client() *http.Client {
	return &http.Client{Transport: d.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// Dial opens a lane to the server at serverURL.
func (d Dialer) Dial(ctx context.Context, serverURL string, lane Lane) (*Tunnel, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	under := &batcher{transport: d.Transport}
	d.Transport = under
	socket, reply, err := websocket.Dial(ctx, serverURL+Path+string(lane), &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
		HTTPClient: d.client(), HTTPHeader: http.Header{"Authorization": {"Bearer " + d.Secret}},
	})
	if err != nil && reply != nil && reply.Body != nil {
		err = refusal(reply)
	}
	if err != nil {
		return nil, fmt.Errorf("open the %s tunnel: %w", lane, err)
	}
	return open(batched{connOf(socket), under}, yamux.Client)
}

// Join makes the secret a worker's identity.
func (d Dialer) Join(ctx context.Context, serverURL, token, name string) (joined wire.Joined, _ error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	body, _ := json.Marshal(wire.Join{Name: name, Secret: d.Secret, Architecture: runtime.GOARCH})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, serverURL+wire.JoinPath, bytes.NewReader(body))
	if err != nil {
		return joined, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	reply, err := d.client().Do(request)
	if err != nil {
		return joined, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return joined, refusal(reply)
	}
	return joined, wire.Decode(reply.Body, &joined)
}

func refusal(reply *http.Response) error {
	var problem struct {
		Code, Detail string
		Retryable    bool
	}
	if json.NewDecoder(io.LimitReader(reply.Body, wire.MaxAnswer)).Decode(&problem) != nil || problem.Code == "" || problem.Retryable {
		return fmt.Errorf("the server answered %s", reply.Status)
	}
	return &wire.Error{Code: problem.Code, Message: problem.Detail}
}
