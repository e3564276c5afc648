package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// faultyProxy stands before the shared deployment, and spoils a number of its replies.
type faultyProxy struct {
	*httptest.Server
	faults atomic.Int32
}

var errSpoiled = errors.New("spoiled on purpose")

func newFaultyProxy(t *testing.T, kind string, faults int32) *faultyProxy {
	p := &faultyProxy{}
	spoil := map[string]func(*http.Response) error{"cut": p.cut, "drop": p.drop}[kind]
	require.NotNil(t, spoil, "there is no proxy %q", kind)
	target := must(url.Parse(shared.URL))(t)
	p.Server = httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ModifyResponse: func(reply *http.Response) error {
			if p.faults.Load() == faults {
				return nil
			}
			return spoil(reply)
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     log.New(io.Discard, "", 0),
	})
	t.Cleanup(p.Close)
	return p
}

// drop loses the reply to a POST that the server has carried out.
func (p *faultyProxy) drop(reply *http.Response) error {
	if reply.Request.Method != http.MethodPost {
		return nil
	}
	_, _ = io.Copy(io.Discard, reply.Body)
	p.faults.Add(1)
	return errSpoiled
}

// cut ends a stream in the middle of a character.
func (p *faultyProxy) cut(reply *http.Response) error {
	if reply.Header.Get("Content-Type") != "application/x-ndjson" {
		return nil
	}
	whole := reply.Body
	shortened, out := io.Pipe()
	reply.Body = shortened
	go func() {
		defer whole.Close()
		out.CloseWithError(p.copyUntilCut(out, whole))
	}()
	return nil
}

func (p *faultyProxy) copyUntilCut(out io.Writer, in io.Reader) error {
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		var event sdk.Event
		if err := json.Unmarshal(lines.Bytes(), &event); err != nil {
			return err
		}
		lead := slices.IndexFunc(event.Data, func(b byte) bool { return b >= utf8.RuneSelf && utf8.RuneStart(b) })
		if event.Type != sdk.EventStdout || lead < 0 {
			_, _ = io.WriteString(out, lines.Text()+"\n")
			continue
		}
		// The server could have split its output here itself.
		event.Offset -= int64(len(event.Data) - lead - 1)
		event.Data = event.Data[:lead+1]
		first := p.faults.Add(1) == 1
		if err := json.NewEncoder(out).Encode(event); err != nil || !first {
			return err
		}
		_, _ = io.WriteString(out, `{"type":"stdout","da`)
		return errSpoiled
	}
	return lines.Err()
}
