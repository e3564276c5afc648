// Package devproc runs the built `bulkhead dev` as a child process, for the
// end-to-end tests and the benchmark.
package devproc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/dev"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// Dev is a throwaway deployment.
type Dev struct {
	dev.Env
	Client *sdk.Client
	// Program is the bulkhead binary. Dir holds the data, the configuration and the log.
	Program, Dir string
	// Config is the configuration file's text, and applies from the next Start.
	Config string
	// Warm is worker.warm_sandboxes. Without any, each sandbox is named after its session.
	Warm int

	cmd    *exec.Cmd
	exited chan struct{}
}

// New prepares a deployment without starting it.
func New(program string) (*Dev, error) {
	program, err := filepath.Abs(program)
	if err != nil {
		return nil, err
	}
	// /tmp is often in memory.
	dir, err := os.MkdirTemp("/var/tmp", "bulkhead-")
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	return &Dev{Program: program, Dir: dir}, err
}

// DataDir is the deployment's --data-dir.
func (d *Dev) DataDir() string { return filepath.Join(d.Dir, "data") }

// Layout says where the deployment's worker keeps things.
func (d *Dev) Layout() host.Layout {
	return host.NewLayout(filepath.Join(d.DataDir(), "worker"), host.Runtime(filepath.Join(filepath.Dir(d.Program), "runtime")))
}

// PID is that of the running process.
func (d *Dev) PID() int { return d.cmd.Process.Pid }

// Log returns all that the process has printed since it was last started.
func (d *Dev) Log() string {
	log, _ := os.ReadFile(filepath.Join(d.Dir, "log"))
	return string(log)
}

// Start returns once the deployment serves sessions. A restart keeps its address.
func (d *Dev) Start() error {
	configPath, envPath := filepath.Join(d.Dir, "config.yaml"), filepath.Join(d.DataDir(), "dev.env")
	log, err := os.Create(filepath.Join(d.Dir, "log"))
	if err := errors.Join(err, os.WriteFile(configPath, []byte(d.Config), 0o600)); err != nil {
		return err
	}
	defer log.Close()
	stale, _ := os.Stat(envPath)
	listen := strings.TrimPrefix(cmp.Or(d.URL, "127.0.0.1:0"), "http://")
	cmd := exec.Command(d.Program, "dev", "--data-dir", d.DataDir(), "--config", configPath, "--listen", listen) //nolint:noctx // Stop ends it
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(os.Environ(), HostCanary+"=1", fmt.Sprint("BULKHEAD_WORKER_WARM_SANDBOXES=", d.Warm))
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	d.cmd, d.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()

	// Under emulation, unpacking the base image takes five minutes.
	for deadline := time.After(10 * time.Minute); ; {
		if fresh, err := os.Stat(envPath); err == nil && (stale == nil || !fresh.ModTime().Equal(stale.ModTime())) {
			break
		}
		select {
		case <-exited:
			return fmt.Errorf("bulkhead dev exited:\n%s", d.Log())
		case <-deadline:
			return errors.Join(fmt.Errorf("bulkhead dev is not ready:\n%s", d.Log()), d.Stop(syscall.SIGTERM))
		case <-time.After(10 * time.Millisecond):
		}
	}
	if d.Env, err = dev.ReadEnv(envPath); err == nil {
		d.Client, err = sdk.New(d.URL, d.APIKey)
	}
	return err
}

// HostCanary is set in the daemon's environment, so a test can look for it in a sandbox's.
const HostCanary = "BULKHEAD_HOST_CANARY"

// Running reports whether the process is alive.
func (d *Dev) Running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return d.cmd != nil
	}
}

// Stop signals the process and waits for it. After SIGTERM it must exit cleanly.
func (d *Dev) Stop(signal syscall.Signal) error {
	if !d.Running() {
		return nil
	}
	_ = d.cmd.Process.Signal(signal)
	<-d.exited
	if signal != syscall.SIGKILL && !d.cmd.ProcessState.Success() {
		return fmt.Errorf("bulkhead dev ended with %s:\n%s", d.cmd.ProcessState, d.Log())
	}
	return nil
}

// Remove stops the deployment and deletes its files.
func (d *Dev) Remove() error {
	if _, err := os.Stat(d.Layout().Run); err == nil && !d.Running() {
		_ = d.Start() // only it can clear up after its own crash
	}
	return errors.Join(d.Stop(syscall.SIGTERM), os.RemoveAll(d.Dir))
}

// WrapRunsc makes Dir/runtime, which is the built runtime with a script in place of runsc.
func (d *Dev) WrapRunsc(script string) error {
	built, dir := d.Layout().Runtime, filepath.Join(d.Dir, "runtime")
	err := os.Mkdir(dir, 0o755)
	for _, path := range []string{built.Guest(), built.Shim(), built.BaseImage(), built.Runsc() + ".version", filepath.Join(filepath.Dir(built.Runsc()), "gvisor-bin")} {
		err = errors.Join(err, os.Symlink(path, filepath.Join(dir, filepath.Base(path))))
	}
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "runsc"), []byte(script), 0o755))
}

// GoCompiler returns the path of Go's compiler, which is static and so runs in any sandbox.
func GoCompiler() (string, error) {
	dir, err := exec.Command("go", "env", "GOTOOLDIR").Output()
	return filepath.Join(strings.TrimSpace(string(dir)), "compile"), err
}
