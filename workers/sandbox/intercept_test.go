package sandbox

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rerunUnshared runs the test again as root of namespaces of its own, unless this
// is that run, so that it needs no privilege and its mounts end with it.
func rerunUnshared(t *testing.T) (done bool) {
	const marker = "BULKHEAD_TEST_UNSHARED"
	if os.Getenv(marker) != "" {
		return false
	}
	flags := "-nm"
	if os.Geteuid() != 0 {
		flags = "-rnm"
	}
	child := exec.Command("unshare", flags, os.Args[0], "-test.run", "^"+t.Name()+"$", "-test.timeout", "1m")
	child.Env = append(os.Environ(), marker+"=1")
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return true
}

func newNetwork(t testing.TB) network {
	dir := t.TempDir()
	n := network{inner: filepath.Join(dir, "inner"), gateway: filepath.Join(dir, "gateway")}
	t.Cleanup(func() { assert.NoError(t, n.remove()) })
	require.NoError(t, n.create())
	require.NoError(t, n.link())
	return n
}

// dialInside connects as the workload would. The pair of namespaces has no way out.
func dialInside(t *testing.T, n network, protocol, address string) (conn net.Conn, err error) {
	err = inNetns(n.inner, func() (err error) {
		conn, err = net.DialTimeout(protocol, address, 5*time.Second)
		return err
	})
	if err == nil {
		t.Cleanup(func() { conn.Close() })
		err = conn.SetDeadline(time.Now().Add(5 * time.Second))
	}
	return conn, err
}

func assertConnected(t *testing.T, a, b net.Conn) {
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		_, err := pair[0].Write([]byte("x"))
		require.NoError(t, err)
		_, err = io.ReadFull(pair[1], make([]byte, 1))
		require.NoError(t, err)
	}
}

func TestInterceptTakesAllTCPAndOnlyDNS(t *testing.T) {
	if rerunUnshared(t) {
		return
	}
	n := newNetwork(t)
	for range 3 {
		tcp, dns, err := n.intercept()
		require.NoError(t, err)
		_, _, err = n.intercept()
		require.ErrorIs(t, err, syscall.EADDRINUSE, "a sandbox has one gateway at a time")
		for _, address := range []string{"198.18.7.7:443", "192.0.2.1:22", "198.18.0.1:53"} {
			inside, err := dialInside(t, n, "tcp4", address)
			require.NoError(t, err)
			outside, err := tcp.Accept()
			require.NoError(t, err)
			assert.Equal(t, address, outside.LocalAddr().String())
			assertConnected(t, inside, outside)
			require.NoError(t, outside.Close())
		}

		for _, address := range []string{"198.18.7.7:443", "192.0.2.1:53", "198.18.0.1:53"} {
			inside, err := dialInside(t, n, "udp4", address)
			require.NoError(t, err)
			_, err = inside.Write([]byte(address))
			require.NoError(t, err)
			if address != resolverAddress.String() {
				_, err = inside.Read(make([]byte, 1))
				require.ErrorIs(t, err, syscall.ECONNREFUSED)
			}
		}
		packet := make([]byte, 64)
		size, _, err := dns.ReadFrom(packet)
		require.NoError(t, err)
		assert.Equal(t, resolverAddress.String(), string(packet[:size]))
		require.NoError(t, tcp.Close())
		require.NoError(t, dns.Close())
		for _, address := range []string{"198.18.7.7:443", "198.18.0.1:53"} {
			_, err = dialInside(t, n, "tcp4", address)
			require.ErrorIs(t, err, syscall.ECONNREFUSED, "while nothing listens")
		}
	}
	assert.Equal(t, 4, countRules(t, func(work func() error) error { return inNetns(n.gateway, work) }))
	assert.Zero(t, countRules(t, func(work func() error) error { return work() }), "in the worker's own namespace")
}

func countRules(t *testing.T, in func(func() error) error) (count int) {
	require.NoError(t, in(func() error {
		conn := &nftables.Conn{}
		chains, err := conn.ListChains()
		for _, chain := range chains {
			rules, err := conn.GetRules(chain.Table, chain)
			if err != nil {
				return err
			}
			count += len(rules)
		}
		return err
	}))
	return count
}

func TestInterceptLeavesTheAgentReachable(t *testing.T) {
	if rerunUnshared(t) {
		return
	}
	n := newNetwork(t)
	var agent net.Listener
	require.NoError(t, inNetns(n.inner, func() (err error) {
		agent, err = net.Listen("tcp4", agentAddress.String())
		return err
	}))
	defer agent.Close()
	connect := func() (net.Conn, net.Conn) {
		worker, err := n.dialAgent(t.Context())
		require.NoError(t, err)
		guest, err := agent.Accept()
		require.NoError(t, err)
		return worker, guest
	}
	worker, guest := connect()
	tcp, dns, err := n.intercept()
	require.NoError(t, err)
	defer tcp.Close()
	defer dns.Close()
	assertConnected(t, worker, guest)
	worker, guest = connect()
	assertConnected(t, worker, guest)
}

// BenchmarkIntercept needs root.
func BenchmarkIntercept(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		n := newNetwork(b)
		b.StartTimer()
		tcp, dns, err := n.intercept()
		require.NoError(b, err)
		b.Cleanup(func() { tcp.Close(); dns.Close() })
	}
}
