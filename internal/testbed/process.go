// Package testbed runs the real parts of a deployment as child processes, for tests and benchmarks.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Process is a program that can be stopped and started again.
type Process struct {
	// Dir is its working directory, and holds its log.
	Dir  string
	Argv []string
	Env  []string
	// Ready is polled after each start.
	Ready func() error
	// Within, if it is set, wraps the start, as to give it a network namespace.
	Within func(start func() error) error
	// User is nil for this process's own.
	User *syscall.Credential

	cmd    *exec.Cmd
	exited chan struct{}
}

// Launch starts it without waiting until it is ready.
func (p *Process) Launch() error {
	log, err := os.OpenFile(filepath.Join(p.Dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.Argv[0], p.Argv[1:]...) //nolint:noctx // Stop ends it
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.Dir, append(os.Environ(), p.Env...), log, log, &syscall.SysProcAttr{Credential: p.User}
	if p.Within != nil {
		err = p.Within(cmd.Start)
	} else {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	return nil
}

// Await returns once it is ready.
func (p *Process) Await() error {
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(25 * time.Millisecond) {
		if err := p.Ready(); err == nil {
			return nil
		} else if !p.Running() || time.Now().After(deadline) {
			return fmt.Errorf("%s is not ready: %w\n%s", p.Argv[0], err, p.Log())
		}
	}
}

// Start is Launch and Await.
func (p *Process) Start() error {
	if err := p.Launch(); err != nil {
		return err
	}
	return p.Await()
}

// Running reports whether it is alive.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// PID is that of its last start.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stop signals it, and returns its exit status.
func (p *Process) Stop(signal syscall.Signal) int {
	if p == nil || p.cmd == nil {
		return 0
	} else if p.Running() {
		_ = p.cmd.Process.Signal(signal)
	}
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Log is all that it has printed, over every start.
func (p *Process) Log() string {
	log, _ := os.ReadFile(filepath.Join(p.Dir, "log"))
	return string(log)
}

// Built returns the path of something under the checkout's bin/.
func Built(name string) string {
	dir, _ := os.Getwd()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, "bin", name)
}
