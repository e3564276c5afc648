// Package e2e tests the built binary against real sandboxes. It needs root and
// `make build`.
package e2e

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

var (
	// program can be replaced, for example by a build with the race detector.
	program = cmp.Or(os.Getenv("BULKHEAD_E2E_PROGRAM"), "../bin/bulkhead")
	queue   = flag.String("queue", "", "a directory, shared with other processes, that has a file NUMBER.NAME for each test to run")
	// shared serves every test that leaves the deployment itself alone.
	shared       *devproc.Dev
	client       *sdk.Client
	internet     *upstreams
	debugAddress = testbed.FreeAddress()
	// removals run after the last test.
	removals []func() error
)

func TestMain(m *testing.M) {
	status := 1
	err := startShared()
	if err == nil {
		status = runTests(m)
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

// runTests takes each test of the queue whose file it is the first to remove.
func runTests(m *testing.M) (status int) {
	defer storetest.Stop()
	if flag.Parse(); *queue == "" {
		return m.Run()
	}
	waiting, _ := filepath.Glob(filepath.Join(*queue, "*"))
	for _, path := range waiting {
		if os.Remove(path) == nil {
			_ = flag.Set("test.run", "^"+filepath.Ext(path)[1:]+"$")
			status = max(status, m.Run())
		}
	}
	return status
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
