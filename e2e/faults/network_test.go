package faults

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
)

// hub is the test's own address, on the bridge that joins the machines.
const hub = "10.77.0.1"

// TestMain runs the tests again in network and mount namespaces of their own, so that
// no address, route or mount of theirs reaches the host.
func TestMain(m *testing.M) {
	const marker = "BULKHEAD_FAULTS_INSIDE"
	if os.Getenv(marker) != "" {
		os.Exit(m.Run())
	}
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), marker+"=1", "NO_PROXY=*", "no_proxy=*"), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	if err := again.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "faults, which needs root and `make build`:", err)
		os.Exit(1)
	}
}

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, output)
	}
	return nil
}

func makeBridge(t *testing.T) {
	require.NoError(t, ip("link set lo up", "link add bridge0 type bridge", "addr add "+hub+"/24 dev bridge0", "link set bridge0 up"))
}

// machine is a network namespace on the bridge.
type machine struct {
	address   string
	namespace netns.NsHandle
}

// within runs work on a thread in the machine's namespace, which ends with it.
func (m *machine) within(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		var err error
		if m.namespace == 0 {
			m.namespace, err = netns.New()
		} else {
			err = netns.Set(m.namespace)
		}
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

func newMachine(t *testing.T, number int) *machine {
	m, link := &machine{address: fmt.Sprint("10.77.0.", number)}, fmt.Sprint("port", number)
	require.NoError(t, m.within(func() error { return ip("link set lo up") }))
	require.NoError(t, ip(fmt.Sprintf("link add %s type veth peer name eth0 netns /proc/%d/fd/%d", link, os.Getpid(), m.namespace), "link set "+link+" master bridge0 up"))
	require.NoError(t, m.within(func() error { return ip("addr add "+m.address+"/24 dev eth0", "link set eth0 up") }))
	return m
}

// writeCertificate makes one that is its own root, for every machine and for the upstream.
func writeCertificate(t *testing.T, dir string) *x509.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, DNSNames: []string{upstreamHost},
	}
	for last := range 30 {
		template.IPAddresses = append(template.IPAddresses, net.IPv4(10, 77, 0, byte(last)))
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	require.NoError(t, errors.Join(
		os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)}), 0o600),
		os.WriteFile(filepath.Join(dir, "cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600)))
	return must(x509.ParseCertificate(der))(t)
}
