package scheduler

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/big"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// Peers is the one hop by which a server reaches a worker whose tunnel another holds.
// Both ends prove in TLS that they have the master key, so there is no certificate to manage.
type Peers struct {
	// Address is where other servers reach this one.
	Address string
	TLS     *tls.Config

	transport telemetry.Carry
	// routes holds the address that last led to each linkName.
	routes sync.Map
}

// NewPeers presents the first master key, and accepts any.
func NewPeers(address string, master seal.Ring) (*Peers, error) {
	var keys []ed25519.PrivateKey
	for _, seed := range master.Derive("peers") {
		keys = append(keys, ed25519.NewKeyFromSeed(seed[:]))
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, keys[0].Public(), keys[0])
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: keys[0]}},
		// The key itself is checked below, in place of a chain and a name.
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !slices.ContainsFunc(keys, func(key ed25519.PrivateKey) bool {
				return key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey)
			}) {
				return errors.New("the peer does not have this server's master key")
			}
			return nil
		},
	}
	dialer := &net.Dialer{Timeout: time.Second, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 3}}
	// Each call has a connection to itself, so a kill never waits behind a transfer.
	return &Peers{Address: address, TLS: config, transport: telemetry.Carry{Transport: &http.Transport{
		DialContext: wire.ReadingFirst(dialer.DialContext), TLSClientConfig: config, TLSHandshakeTimeout: 5 * time.Second,
		DisableCompression: true, MaxIdleConnsPerHost: 128, IdleConnTimeout: 30 * time.Second,
	}}}, err
}

// ask returns a client for the link if that server says that it holds it. A call's
// body can be sent only once, so this is found out first.
func (p *Peers) ask(ctx context.Context, address string, name linkName) (*wire.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	client := wire.Through(p.transport, "https://"+address+"/links/"+name.workerID+"/"+string(name.lane))
	if err := client.Call(ctx, http.MethodGet, "", nil, nil); err != nil {
		p.routes.Delete(name)
		return nil, err
	}
	p.routes.Store(name, address)
	return client, nil
}

var hopFailures = telemetry.Counter("peer_failures_total", "Times that the server which holds a worker's tunnel could not be reached.").WithLabelValues()

func (s *Scheduler) reachByPeer(ctx context.Context, name linkName) *wire.Client {
	if s.Peers == nil {
		return nil
	} else if known, ok := s.Peers.routes.Load(name); ok {
		if client, err := s.Peers.ask(ctx, known.(string), name); err == nil {
			return client
		}
	}
	found, _ := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) (*worker, error) {
		return store.Maybe[worker](tx, store.ByID(name.workerID), store.Without("setup"))
	})
	if found == nil || slices.Contains([]string{"", s.Peers.Address}, addressIn(found.via(name.lane))) {
		return nil
	}
	client, err := s.Peers.ask(ctx, addressIn(found.via(name.lane)), name)
	if err != nil && !wire.HasCode(err, wire.CodeUnavailable) && ctx.Err() == nil {
		hopFailures.Inc()
		s.log.Debug("cannot reach another server", "error", err)
	}
	return client
}

// PeerRoutes are what other servers call. They lead only to this server's own tunnels, so there is never a second hop.
func (s *Scheduler) PeerRoutes() http.Handler {
	held := func(r *http.Request) *tunnel.Tunnel {
		return s.links.get(linkName{r.PathValue("worker"), tunnel.Lane(r.PathValue("lane"))})
	}
	mux := http.NewServeMux()
	mux.Handle("GET /links/{worker}/{lane}", wire.Handler(func(w *wire.Response, r *http.Request) error {
		if held(r) == nil || s.links.leaving.Load() {
			return wire.Errorf(wire.CodeUnavailable, "this server does not hold that tunnel")
		}
		return w.JSON(struct{}{})
	}))
	mux.Handle("/links/{worker}/{lane}/", wire.Handler(func(w *wire.Response, r *http.Request) error {
		opened := held(r)
		if opened == nil {
			return wire.ErrBreak
		}
		var body io.Reader = http.NoBody
		if r.ContentLength != 0 {
			body = w.Duplex(r)
		}
		answer, err := opened.Open(r.Context(), r.Method, "/"+strings.SplitN(r.URL.RequestURI(), "/", 5)[4], body)
		if err != nil && !errors.As(err, new(*wire.Error)) {
			return wire.ErrBreak // as the caller would have seen it with no hop
		} else if err != nil {
			return err
		}
		defer answer.Close()
		return w.Relay(answer)
	}))
	return telemetry.Continue(mux)
}
