// Package e2e tests the built binary against real sandboxes. It needs root and
// `make build`.
package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

var (
	// program can be replaced, for example by a build with the race detector.
	program = cmp.Or(os.Getenv("BULKHEAD_E2E_PROGRAM"), "../bin/bulkhead")
	// shared serves every test that leaves the deployment itself alone.
	shared       *devproc.Dev
	client       *sdk.Client
	internet     *upstreams
	debugAddress = freeAddress()
	// removals run after the last test.
	removals []func() error
)

func TestMain(m *testing.M) {
	status := 1
	err := startShared()
	if err == nil {
		status = storetest.Main(m)
	}
	for _, remove := range removals {
		err = errors.Join(err, remove())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		status = 1
	}
	os.Exit(status)
}

func startShared() (err error) {
	if os.Geteuid() != 0 {
		return errors.New("these tests start sandboxes, which needs root; use `make test`")
	}
	if shared, err = devproc.New(program); err != nil {
		return err
	}
	removals = append(removals, shared.Remove)
	if internet, err = newInternet(shared.Dir); err != nil {
		return err
	}
	shared.Config = "debug_listen: " + debugAddress + "\n" + internet.Config
	err = shared.Start()
	client = shared.Client
	return err
}

func freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}
