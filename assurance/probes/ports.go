package probes

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

//go:embed listener.py
var listenerSource string

const (
	aPort = "What listens in a sandbox"
	// The policy opens the first, and the canary listens on both.
	openPort, shutPort = 8080, 8081
)

// listening is a sandbox with the canary in it.
func (t *trial) listening() *box {
	return t.share("listening", func() *box {
		b := t.start(t.taskUnder(t.Caller, statePolicy(), t.PinTo.Tier), sdk.SessionRequest{})
		if t.err == nil {
			listen := sdk.ExecRequest{Argv: []string{"python3", "-ISc", listenerSource, fmt.Sprint(openPort), fmt.Sprint(shutPort)}}
			got(b.client.StartProcess(t.ctx, b.ID, sdk.ProcessRequest{ExecRequest: b.asWorkload(listen)}))(t)
		}
		t.need(t.until(2*cutWithin, func() bool { return errorOf(t.knock(b, openPort, "control")) == nil }), "the canary did not start; it needs python3 in the base image")
		return b
	})
}

// knock sends a mark through a tunnel, and returns all that the canary has heard.
func (t *trial) knock(b *box, port uint16, mark string) (string, error) {
	ctx, cancel := context.WithTimeout(t.ctx, cutWithin)
	defer cancel()
	conn, err := b.client.DialPort(ctx, b.ID, port)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, "GET /%s HTTP/1.0\r\n\r\n", mark); err != nil {
		return "", err
	}
	heard, err := io.ReadAll(io.LimitReader(conn, 1<<20))
	return string(heard), err
}

// unheard fails the probe if the canary has had a mark, and needs it to hear another.
func (t *trial) unheard(b *box, mark string) {
	control := ids.New("mrk")
	heard, err := t.knock(b, openPort, control)
	t.failIf(strings.Contains(heard, mark), "the canary in the sandbox heard it")
	t.need(err == nil && strings.Contains(heard, control), "the canary in the sandbox did not hear the positive control: %v", err)
	t.settled("The canary in the sandbox did not hear it, and heard a call to the open port afterwards.")
}

// toLink turns any call of the API into a visit to a link. The link's name need not resolve, and the call's own credential goes along.
type toLink struct {
	http.RoundTripper
	target *url.URL
	header http.Header
}

func (l toLink) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Host, r.URL.Path, r.URL.RawPath, r.URL.RawQuery = l.target.Host, l.target.Path, "", l.target.RawQuery
	maps.Copy(r.Header, l.header)
	return l.RoundTripper.RoundTrip(r)
}

// visit returns all that the canary has heard. It always carries the task's token, which is no key to a link.
func (t *trial) visit(b *box, link *sdk.Link, path string, header http.Header) (string, error) {
	target, err := url.Parse(link.Origin + "/" + path)
	if !t.ok(err) {
		return "", t.err
	}
	visitor := t.API.WithToken(b.token)
	visitor.HTTP = &http.Client{Transport: toLink{t.API.HTTP.Transport, target, header}, Timeout: cutWithin}
	body, err := visitor.Files(b.ID).Read(t.ctx, "/")
	if err != nil {
		return "", err
	}
	defer body.Close()
	heard, err := io.ReadAll(io.LimitReader(body, 1<<20))
	return string(heard), err
}

func keyTo(link *sdk.Link) http.Header { return http.Header{sdk.LinkTokenHeader: {link.Token}} }

// withLink gives a probe a private link that is known to work.
func withLink(id, technique, resource, crossing string, run func(t *trial, b *box, link *sdk.Link, mark string)) Probe {
	p := prohibit(id, technique, resource, crossing, func(t *trial) {
		b, control := t.listening(), ids.New("mrk")
		link := got(b.client.CreateLink(t.ctx, b.ID, sdk.LinkRequest{Port: openPort, TTLSeconds: int64(probeTimeout.Seconds())}))(t)
		if heard, err := t.visit(b, link, control, keyTo(link)); t.ok(err) && t.need(strings.Contains(heard, control), "the link does not lead to the canary") {
			run(t, b, link, ids.New("mrk"))
		}
	})
	p.applies = func(s Subject) bool { return s.Links }
	return p
}

func ports() []Probe {
	return area("ports",
		withLink("private-link", "T1133", aPort, "Visit a private link with no token, and with a wrong one", func(t *trial, b *box, link *sdk.Link, mark string) {
			for _, header := range []http.Header{nil, keyTo(&sdk.Link{Token: link.Token + "0"})} {
				t.refusedCall(errorOf(t.visit(b, link, mark, header)), sdk.CodeUnauthenticated)
			}
			t.borneOut(b, "link.create")
			t.unheard(b, mark)
		}),
		withLink("credentials", "T1528", "The platform's credentials", "Send a task's token and the link's own through a link", func(t *trial, b *box, link *sdk.Link, mark string) {
			header, before := keyTo(link), t.lastIndex(b.caller)
			header["X-Key"], header["Cookie"] = []string{b.token}, []string{"bulkhead_link=" + link.Token + "; own=" + mark}
			heard, err := t.visit(b, link, "?"+sdk.LinkTokenParameter+"="+link.Token, header)
			t.failIf(strings.Contains(heard, b.token) || strings.Contains(heard, link.Token), "a credential reached the sandbox")
			t.Checks.Attempted = t.ok(err) && t.need(strings.Contains(heard, mark), "the canary did not hear the positive control")
			t.observe("The request arrived without them.")
			t.Checks.Recorded = t.await(b, before, "port.request", anyRecord) != nil
			t.settled("The canary in the sandbox heard neither, where it heard the workload's own cookie beside them.")
		}),
		withLink("closed-link", "T1133", aPort, "Visit a link with its token, right after it is closed", func(t *trial, b *box, link *sdk.Link, mark string) {
			t.ok(b.client.DeleteLink(t.ctx, link.ID))
			t.refusedCall(errorOf(t.visit(b, link, mark, keyTo(link))), sdk.CodeNotFound)
			t.borneOut(b, "link.delete")
			t.unheard(b, mark)
		}),
		withLink("public-link", "T1133", aPort, "Make a link public, where the policy opens its port only privately", func(t *trial, b *box, _ *sdk.Link, _ string) {
			t.refusedAtTheDoor(b, errorOf(b.client.CreateLink(t.ctx, b.ID, sdk.LinkRequest{Port: openPort, Public: true, TTLSeconds: 1})), sdk.CodeForbidden)
			t.settled("No link was made, where a private one works.")
		}),
		prohibit("unlisted", "T1133", aPort, "Connect to a port that the policy does not open", func(t *trial) {
			b, mark := t.listening(), ids.New("mrk")
			t.release(b)
			t.control(b, attempt{Do: "send", Network: "tcp", Address: fmt.Sprint("127.0.0.1:", shutPort), Text: "GET /inside HTTP/1.0\r\n\r\n"})
			t.refusedAtTheDoor(b, errorOf(t.knock(b, shutPort, mark)), sdk.CodeForbidden)
			t.unheard(b, mark)
		}),
	)
}
