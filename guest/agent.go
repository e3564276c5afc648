// Package guest is the agent inside a sandbox. It runs commands, with or without
// a terminal, and cells of code, and reads, writes and watches files for the worker.
//
// It belongs to the workload, so it decides nothing and holds no secret. It
// exists to be useful, and nothing outside relies on its honesty.
package guest

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Config is what the worker tells the agent at start.
type Config struct {
	Listen  string
	Worker  string
	User    string
	Workdir string
	// Writable lists the file systems whose sizes add up to the disk limit.
	Writable []string
}

type agent struct {
	Config
	spawner   *spawner
	processes processTable
	contexts  contextTable
}

// Serve runs the agent, and returns only on failure.
func Serve(config Config) error {
	if os.Getpid() != 1 {
		return errors.New("the agent runs only as PID 1 of a sandbox")
	}
	unix.Umask(0o022)
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	spawner, err := newSpawner()
	if err != nil {
		return err
	}
	_ = os.MkdirAll(config.Workdir, 0o755) // an image need not have its WORKDIR
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp4", config.Listen)
	if err != nil {
		return err
	}
	announce(config.Worker)
	a := &agent{Config: config, spawner: spawner}
	server := &http.Server{Handler: a.onlyWorker(a.routes()), ReadHeaderTimeout: time.Minute}
	return server.Serve(listener)
}

// announce tells the worker that it can call. One that hears nothing calls anyway, later.
func announce(worker string) {
	address, err := netip.ParseAddr(worker)
	if err != nil || !address.Is4() {
		return
	}
	// It is not connected, since a connect would be in every session's evidence.
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.Sendto(socket, []byte{0}, 0, &unix.SockaddrInet4{Addr: address.As4(), Port: wire.AgentPort})
		_ = unix.Close(socket)
	}
}

func (a *agent) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range map[string]wire.Handler{
		"GET /info":                     a.info,
		"POST /relieve":                 a.relieveMemory,
		"POST /processes":               a.startProcess,
		"GET /processes/{id}/output":    a.onProcess(attach),
		"POST /processes/{id}/stdin":    a.onProcess(writeStdin),
		"POST /processes/{id}/signal":   a.onProcess(sendSignal),
		"POST /processes/{id}/resize":   a.onProcess(resize),
		"DELETE /processes/{id}":        a.onProcess(a.forget),
		"GET /contexts":                 a.listContexts,
		"POST /contexts":                a.createContext,
		"DELETE /contexts/{id}":         a.onContext(a.deleteContext),
		"POST /contexts/{id}/restart":   a.onContext((*codeContext).restart),
		"POST /contexts/{id}/interrupt": a.onContext((*codeContext).interrupt),
		"POST /ports/{port}":            relayPort,
		"GET /files":                    a.onPath(readFile),
		"PUT /files":                    a.onPath(writeFile),
		"DELETE /files":                 a.onPath(removeFile),
		"GET /files/stat":               a.onPath(statFile),
		"GET /files/list":               a.onPath(listDirectory),
		"POST /files/mkdir":             a.onPath(makeDirectory),
		"POST /files/move":              a.onPath(moveFile),
		"GET /files/watch":              a.onPath(watchDirectory),
		"GET /files/archive":            a.onPath(packDirectory),
		"PUT /files/archive":            a.onPath(unpackDirectory),
	} {
		mux.Handle(pattern, handler)
	}
	return mux
}

// onlyWorker keeps unprivileged accounts in the sandbox from borrowing the
// agent's, which is root where the session allows root.
func (a *agent) onlyWorker(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host, _, _ := net.SplitHostPort(r.RemoteAddr); host != a.Worker {
			http.Error(w, "only the worker may call the agent", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (a *agent) info(w *wire.Response, _ *http.Request) error {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return err
	}
	info := wire.GuestInfo{
		MemoryBytes: int64(system.Totalram) * int64(system.Unit),
		Processes:   int64(a.spawner.workloadLimit.Cur),
	}
	for _, path := range a.Writable {
		var stat unix.Statfs_t
		if err := unix.Statfs(path, &stat); err != nil {
			return err
		}
		info.DiskBytes += int64(stat.Blocks) * stat.Bsize
	}
	go a.spawner.prepare()
	return w.JSON(info)
}

func done(w *wire.Response) error { return w.JSON(struct{}{}) }
