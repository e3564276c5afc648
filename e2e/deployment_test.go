package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

// deployment is a dev that a test may stop, crash and cut off. It runs beside
// the shared one, and is reused so that its image is unpacked once.
type deployment struct {
	*devproc.Dev
	link *link
}

var spare *deployment

// ownDeployment starts the spare deployment on an empty database. top and worker
// are more lines for the configuration and its worker section.
func ownDeployment(t *testing.T, top, worker string) *deployment {
	t.Helper()
	return warmDeployment(t, 0, top, worker)
}

// warmDeployment is ownDeployment with room for some warm sandboxes.
func warmDeployment(t *testing.T, warm int, top, worker string) *deployment {
	t.Helper()
	if spare == nil {
		dev, err := devproc.New(program)
		require.NoError(t, err)
		dev.URL = "http://" + testbed.FreeAddress()
		spare = &deployment{dev, newLink(t, strings.TrimPrefix(dev.URL, "http://"))}
		removals = append(removals, dev.Remove)
		spare.makeRuntime(t)
	}
	require.NoError(t, os.RemoveAll(filepath.Join(spare.DataDir(), "server")))
	spare.Warm = warm
	spare.Config = fmt.Sprintf("%s\nworker:\n  server_url: http://%s\n  runtime_dir: %s/runtime\n  %s\n",
		top, spare.link.Addr(), spare.Dir, worker)
	t.Cleanup(func() {
		spare.link.restore()
		_ = os.Remove(spare.stallFile())
		if _, crashed := os.Stat(spare.Layout().Run); crashed == nil && !spare.Running() {
			require.NoError(t, spare.Start())
		}
		require.NoError(t, spare.Stop(syscall.SIGTERM))
		if t.Failed() {
			t.Log(spare.Log())
		}
		requireNoTraces(t, spare.Dev, anySession)
		requireNoTraces(t, spare.Dev, anyWarm)
	})
	require.NoError(t, spare.Start())
	return spare
}

func onBothDatabases(t *testing.T, test func(*testing.T, *deployment)) {
	t.Run("sqlite", func(t *testing.T) { test(t, ownDeployment(t, internet.Config, "")) })
	t.Run("postgres", func(t *testing.T) { test(t, ownDeployment(t, internet.Config+"database: "+storetest.Postgres(t), "")) })
}

func (d *deployment) crashAndRestart(t *testing.T) {
	t.Helper()
	require.NoError(t, d.Stop(syscall.SIGKILL))
	require.NoError(t, d.Start())
}

// makeRuntime puts a script in front of the real runsc that can hold up a step.
func (d *deployment) makeRuntime(t *testing.T) {
	built := d.Layout().Runtime
	script := fmt.Sprintf(`#!/bin/sh
if [ -e %[1]s ] && read -r step <%[1]s; then
  case " $* " in *" $step "*) rm %[1]s; for i in $(seq 1200); do sleep 0.1; done ;; esac
fi
exec %[2]s "$@"
`, shellword.Quote(d.stallFile()), shellword.Quote(built.Runsc()))
	require.NoError(t, d.WrapRunsc(script))
}

func (d *deployment) stallFile() string { return filepath.Join(d.Dir, "stall") }

// stall makes the next runsc with that subcommand hang, runs trigger, and returns
// once it does hang.
func (d *deployment) stall(t *testing.T, step string, trigger func()) {
	require.NoError(t, os.WriteFile(d.stallFile(), []byte(step+"\n"), 0o600))
	go trigger()
	eventually(t, "runsc stalls", func() bool {
		_, err := os.Stat(d.stallFile())
		return err != nil
	})
}

// link is the worker's way to the server, which a test can cut.
type link struct {
	net.Listener
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func newLink(t *testing.T, server string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &link{Listener: listener}
	go func() {
		for {
			worker, err := listener.Accept()
			if err != nil {
				return
			}
			l.join(worker, server)
		}
	}()
	return l
}

func (l *link) join(worker net.Conn, server string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		_ = worker.Close()
		return
	}
	upstream, err := net.Dial("tcp", server)
	if err != nil {
		_ = worker.Close()
		return
	}
	l.conns = append(l.conns, worker, upstream)
	for from, to := range map[net.Conn]net.Conn{worker: upstream, upstream: worker} {
		go func() {
			_, _ = io.Copy(to, from)
			_ = to.Close()
		}()
	}
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.down, l.conns = true, nil
}

func (l *link) restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}
