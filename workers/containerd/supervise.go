package containerd

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/shim"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

const configFormat = `version = 4
root = %[1]q
state = %[2]q
imports = []
[debug]
level = "warn"
[plugins."io.containerd.server.v1.grpc"]
address = %[3]q
[plugins."io.containerd.server.v1.ttrpc"]
address = %[4]q
[plugins."io.containerd.shim.v1.manager"]
socket_dir = %[5]q
`

// Socket is where a worker's own containerd listens.
func Socket(layout host.Layout) string { return filepath.Join(layout.Run, "containerd.sock") }

func shimSockets(layout host.Layout) string { return filepath.Join(layout.Run, "shims") }

// RemoveShimSocket is for a group's shim in ctx's namespace, which cannot find its own once its first task has gone.
func RemoveShimSocket(ctx context.Context, layout host.Layout, group string) {
	if address, err := shim.CreateSocketAddress(ctx, shimSockets(layout), Socket(layout), group, false); err == nil {
		_ = shim.RemoveSocket(address)
	}
}

// LogPath is where a worker's own containerd writes its log.
func LogPath(layout host.Layout) string { return filepath.Join(layout.Data, "containerd.log") }

// Start runs the built-in containerd, and runs it again whenever it dies, until
// stop is called. Sandboxes outlive it.
func Start(layout host.Layout, log *slog.Logger) (stop func(), err error) {
	configPath := filepath.Join(layout.Run, "containerd.toml")
	config := fmt.Sprintf(configFormat, filepath.Join(layout.Data, "containerd"), filepath.Join(layout.Run, "containerd"),
		Socket(layout), Socket(layout)+".ttrpc", shimSockets(layout))
	if err := os.WriteFile(configPath, []byte(config), 0o600); err != nil {
		return nil, err
	}
	output, err := os.OpenFile(LogPath(layout), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer output.Close()
		// Pdeathsig follows the thread that forked, so that thread must stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for {
			err := daemon(ctx, layout.Runtime, configPath, output).Run()
			if ctx.Err() != nil {
				return
			}
			log.Error("containerd stopped; starting it again", "error", err, "log", output.Name())
			time.Sleep(500 * time.Millisecond)
		}
	}()
	return func() { cancel(); <-stopped }, nil
}

func daemon(ctx context.Context, programs host.Runtime, configPath string, output *os.File) *exec.Cmd {
	// Unlike the program's path, this one still works after an upgrade on disk.
	cmd := exec.CommandContext(ctx, "/proc/self/exe", Subcommand, "--config", configPath)
	cmd.Args[0] = os.Args[0]
	// containerd finds the shim on its PATH.
	cmd.Env = []string{"PATH=" + string(programs) + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	cmd.Stdout, cmd.Stderr = output, output
	// In its own group, Ctrl-C does not take it away before the sandboxes are down.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Connect returns a client once the containerd at socket is serving.
func Connect(ctx context.Context, socket string) (*client.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// The default back-off would add a second to every start.
	retry := backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, MaxDelay: 500 * time.Millisecond}
	connected, err := client.New(socket, client.WithExtraDialOpts([]grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 10 * time.Second}),
	}))
	if err != nil {
		return nil, err
	}
	if _, err := connected.IsServing(ctx); err != nil {
		_ = connected.Close()
		return nil, fmt.Errorf("containerd does not answer at %s: %w", socket, err)
	}
	return connected, nil
}
