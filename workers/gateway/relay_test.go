package gateway

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/hello"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/names"
)

const allowDB = "rules: [{name: db, effect: allow, host: db.test, port: 5432, protocol: tcp}]\n"

// greet speaks first, echoes, and has the last word.
func greet(conn net.Conn) {
	_, _ = io.WriteString(conn, "hello")
	_, _ = io.Copy(conn, conn)
	_, _ = io.WriteString(conn, "bye")
}

// expectRefused allows for a reset so quick that the dial itself reports it.
func (b *box) expectRefused(hostPort string) {
	b.t.Helper()
	if conn, err := b.dialContext(b.t.Context(), "tcp", hostPort); err == nil {
		defer conn.Close()
		_, _ = io.WriteString(conn, "SSH-2.0-test\r\n")
		n, _ := conn.Read(make([]byte, 1))
		assert.Zero(b.t, n)
	}
}

func TestLookupsAreLocalAndRecordedOnce(t *testing.T) {
	b := newWorld(t).open(Rules{})
	address := b.lookup("Denied.example")
	overTCP := &dns.Conn{Conn: struct{ net.Conn }{b.dial("198.18.0.1:53")}}
	for range 2 {
		require.NoError(t, overTCP.WriteMsg(new(dns.Msg).SetQuestion("denied.example.", dns.TypeA)))
		assert.Equal(t, address, must(overTCP.ReadMsg()).Answer[0].(*dns.A).A.String())
	}
	require.Len(t, b.recorded(EventLookup), 1)
	assert.Equal(t, "denied.example", b.last(EventLookup).Request.Host)
	for i := range maxLookups + 50 {
		b.lookup(fmt.Sprintf("n%d.example", i))
	}
	assert.Len(t, b.recorded(EventLookup), maxLookups)
}

func TestRawTCP(t *testing.T) {
	w := newWorld(t)
	w.serveTCP(greet, "db.test:5432", "db.test:22")
	b := w.open(rules(allowDB))
	conn := b.dial("db.test:5432") // with no lookup, as after a restart
	expect(t, conn, "hello")
	must(io.WriteString(conn, "ping"))
	require.NoError(t, closeWrite(conn))
	assert.Equal(t, "pingbye", string(must(io.ReadAll(conn))))
	assert.EqualValues(t, 4, b.await(EventResult, 1).BytesOut)
	assert.Equal(t, policy.LevelDestination, b.await(EventConnect, 1).Decision.Level)

	b.lookup("db.test")
	for hostPort, code := range map[string]string{"db.test:22": "no_rule", "192.0.2.1:5432": CodeBareAddress, "unseen.test:5432": CodeUnknownAddress} {
		b.expectRefused(hostPort)
		assert.Equal(t, code, b.last(EventConnect).Decision.Code)
	}
	bound := rules(allowDB)
	bound.Secrets = []Secret{{Name: "db", Placeholder: "bh_db", Hosts: []string{"*.test"}, AllowOtherCredentials: true}}
	b.Apply(bound)
	b.expectRefused("db.test:5432")
	assert.Equal(t, policy.CodeInspectionRequired, b.await(EventConnect, 5).Decision.Code)
}

func TestNamesThatShareAnAddressShareNoAccess(t *testing.T) {
	twin := ""
	for i := 0; names.Address(twin) != names.Address("db.test"); i++ {
		twin = fmt.Sprintf("n%d.test", i)
	}
	w := newWorld(t)
	w.serveTCP(greet, "db.test:5432", twin+":5432")
	w.serve(echo, "db.test:443", twin+":443")
	b := w.open(rules("rules: [{name: db, effect: allow, host: db.test, port: 5432, protocol: tcp}, {name: web, effect: allow, host: db.test}]"))
	require.Equal(t, b.lookup(twin), b.lookup("db.test"))
	b.expectRefused(twin + ":5432")
	assert.Equal(t, CodeUnknownAddress, b.last(EventConnect).Decision.Code)
	assert.Equal(t, "no_rule", b.client(false).get("https://"+twin).code)
	assert.Equal(t, 200, b.client(false).get("https://db.test").status)
}

func TestPassthroughGoesByTheHello(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "pinned.test:443")
	b := w.open(rules("rules: [{name: raw, effect: allow, host: pinned.test, protocol: tls}]"))
	b.lookup("pinned.test")
	config := &tls.Config{ServerName: "pinned.test", RootCAs: publicCA.roots}
	assert.Equal(t, 200, send(t, tls.Client(b.dial("pinned.test:443"), config), "GET / HTTP/1.1\r\nHost: pinned.test\r\n\r\n").status)
	assert.Equal(t, policy.ChannelTLS, b.await(EventConnect, 1).Request.Channel)

	assert.Error(t, tls.Client(b.dial("other.test:443"), config).Handshake())
	assert.Contains(t, b.await(EventConnect, 2).Decision.Reason, "another name")
	assert.Error(t, tls.Client(b.dial("pinned.test:443"), &tls.Config{InsecureSkipVerify: true}).Handshake())
	assert.Contains(t, b.await(EventConnect, 3).Decision.Reason, "names no host")
	assert.Error(t, tls.Client(b.dial("pinned.test:443"), &tls.Config{ServerName: "other.test", RootCAs: publicCA.roots}).Handshake())
	assert.Equal(t, CodeHandshakeFailed, b.await(EventConnect, 4).Decision.Code)

	near, far := net.Pipe()
	go func() { _ = tls.Client(near, config).Handshake() }()
	greeting := must(hello.Read(far))
	far.Close()
	// The empty extension for certificate timestamps becomes the one for an inner hello.
	conn := b.dial("pinned.test:443")
	must(io.WriteString(conn, strings.Replace(string(greeting.Raw), "\x00\x12\x00\x00", "\xfe\x0d\x00\x00", 1)))
	expectCut(t, conn)
	assert.Contains(t, b.await(EventConnect, 5).Decision.Reason, "encrypted ClientHello")
}

func TestCorporateProxy(t *testing.T) {
	w := newWorld(t)
	upstream := w.serve(echo, "pinned.test:443").Listener.Addr().String()
	var asked list[string]
	proxy := w.serveTCP(func(conn net.Conn) {
		request := must(http.ReadRequest(bufio.NewReader(conn)))
		asked.add(request.Method + " " + request.Host + " " + request.Header.Get("Proxy-Authorization"))
		switch request.Host {
		case "db.test:5432":
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nhello")
		case "api.test:443":
			onward := must(net.Dial("tcp", upstream))
			defer onward.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
			go func() { _, _ = io.Copy(conn, onward) }()
			_, _ = io.Copy(onward, conn)
		default:
			_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
		}
	})
	w.gateway = New(Config{Guard: w.guard, Proxy: must(url.Parse("http://me:pw@" + proxy)), NoProxy: []string{".Direct.test"}})
	b := w.open(rules(`rules: [{name: all, effect: allow, host: "*.test"}, {name: db, effect: allow, host: db.test, port: 5432, protocol: tcp}]`))
	client := b.client(true)
	assert.Equal(t, 200, client.get("https://api.test/").status)
	expect(t, b.dial("db.test:5432"), "hello")
	assert.Contains(t, client.get("https://indirect.test/").body, "status 403")
	assert.Equal(t, 200, client.get("https://pinned.test/").status)
	assert.Contains(t, client.get("https://a.direct.test/").body, "no such host")
	assert.Equal(t, CodeGuardedAddress, client.get("https://inner.test/").code)
	login := " " + basicOf("me:pw")
	assert.Equal(t, []string{"CONNECT api.test:443" + login, "CONNECT db.test:5432" + login, "CONNECT indirect.test:443" + login}, asked.all())
}
