package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// Fleet is servers on loopback, and the workers that have been added.
type Fleet struct {
	Servers  []*testbed.Daemon
	Issuer   *testbed.Issuer
	Operator *sdk.Client
	// Config is every server's.
	Config, MasterKey string

	mu      sync.Mutex
	workers []*Worker
}

// Start returns a fleet that is to be closed, even with an error. With several servers, config must name a database.
func Start(dir string, servers int, config string) (f *Fleet, err error) {
	f = &Fleet{MasterKey: testbed.NewMasterKey()}
	if f.Issuer, err = testbed.StartIssuer("127.0.0.1"); err != nil {
		return f, err
	}
	if f.Config = f.Issuer.Config + config; servers > 1 {
		f.Config += "\npeers: {listen: '127.0.0.1:0'}\nmaster_key: " + f.MasterKey + "\n"
	}
	for i := range servers {
		server, err := testbed.NewDaemon("server", filepath.Join(dir, fmt.Sprint("server", i)), "127.0.0.1", f.Config)
		if f.Servers = append(f.Servers, server); err != nil {
			return f, err
		} else if err := server.Launch(); err != nil {
			return f, err
		}
	}
	for _, server := range f.Servers {
		err = cmp.Or(err, server.Await())
	}
	f.Operator = f.Client(0, f.Issuer.Token("operator"))
	return f, err
}

// URL is that of a server. The numbers go round.
func (f *Fleet) URL(server int) string { return "http://" + f.Servers[server%len(f.Servers)].Listen }

// Client calls one server.
func (f *Fleet) Client(server int, token string) *sdk.Client {
	client, _ := sdk.New(f.URL(server), token) // the URL is sound
	return client
}

// Offer is the capacity of a worker that holds that many sessions.
func Offer(sessions int64) wire.Capacity {
	return wire.Capacity{
		Sessions: sessions, MemoryMiB: sessions * 1024, LargestMilliCPUs: 16_000, LargestMemoryMiB: 65_536,
		Image: fmt.Sprintf("sha256:%064d", 0), Setup: wire.Setup{Bulkhead: "simulated"},
	}
}

// Add joins a worker to a pool, through each server in turn. It runs until ctx ends.
func (f *Fleet) Add(ctx context.Context, pool string, capacity wire.Capacity) (*Worker, error) {
	token, err := f.Operator.CreateJoinToken(ctx, sdk.JoinTokenRequest{Pool: pool})
	if err != nil {
		return nil, err
	}
	w := &Worker{capacity: capacity, Dialer: tunnel.Dialer{Secret: ids.Secret(wire.WorkerSecretPrefix), Transport: &http.Transport{}}}
	f.mu.Lock()
	f.workers = append(f.workers, w)
	url := f.URL(len(f.workers))
	f.mu.Unlock()
	if w.Joined, err = w.Dialer.Join(ctx, url, token.Token, rand.Text()); err != nil {
		return nil, err
	}
	return w, w.run(ctx, url)
}

// Close stops everything.
func (f *Fleet) Close() {
	for _, w := range f.workers {
		if w.Stop != nil {
			w.Stop()
		}
	}
	for _, server := range f.Servers {
		server.Stop(syscall.SIGKILL)
	}
	if f.Issuer != nil {
		f.Issuer.Close()
	}
}
