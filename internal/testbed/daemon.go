package testbed

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
)

// Daemon is `bulkhead server` or `bulkhead worker`.
type Daemon struct {
	Process
	// Listen is a server's. Monitor is the URL of its metrics and health.
	Listen, Monitor string
}

// NewMasterKey returns one as the configuration takes it.
func NewMasterKey() string {
	key := seal.NewKey()
	return base64.StdEncoding.EncodeToString(key[:])
}

// NewDaemon prepares one in dir, to listen on host.
func NewDaemon(kind, dir, host, config string) (*Daemon, error) {
	ports := FreePorts(2)
	d := &Daemon{Listen: net.JoinHostPort(host, ports[0]), Monitor: "http://" + net.JoinHostPort(host, ports[1])}
	d.Process = Process{
		Dir: dir, Argv: []string{Built("bulkhead"), kind},
		Env: []string{
			"BULKHEAD_CONFIG=config.yaml", "BULKHEAD_DATA_DIR=data", "BULKHEAD_LISTEN=" + d.Listen, "BULKHEAD_METRICS_LISTEN=" + strings.TrimPrefix(d.Monitor, "http://"),
		},
		Ready: func() error { _, err := d.Get("/readyz"); return err },
	}
	return d, cmp.Or(os.MkdirAll(dir, 0o755), d.Configure(config))
}

// Configure applies from the next start.
func (d *Daemon) Configure(config string) error {
	return os.WriteFile(filepath.Join(d.Dir, "config.yaml"), []byte(config), 0o600)
}

// Get reads a page of its monitor.
func (d *Daemon) Get(path string) (string, error) {
	reply, err := (&http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Get(d.Monitor + path)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", reply.Status, body)
	}
	return string(body), err
}

// Run runs another bulkhead command with its configuration, and returns what that prints.
func (d *Daemon) Run(ctx context.Context, args ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, d.Argv[0], args...)
	cmd.Dir, cmd.Env, cmd.Stderr = d.Dir, append(os.Environ(), d.Env...), &complaint
	printed, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &complaint)
	}
	return strings.TrimSpace(string(printed)), err
}
