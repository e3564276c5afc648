package guest

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// firstTag is far above any real memory size; see spawner.start.
const firstTag = 1 << 60

// spawner starts children and, as PID 1 must, reaps every process that ends.
type spawner struct {
	workloadLimit unix.Rlimit
	agentLimit    unix.Rlimit
	prepared      sync.Once

	mu      sync.Mutex
	lastTag uint64
	waiting map[int]chan<- unix.WaitStatus
}

func newSpawner() (*spawner, error) {
	s := &spawner{lastTag: firstTag, waiting: map[int]chan<- unix.WaitStatus{}}
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &s.workloadLimit); err != nil {
		return nil, err
	}
	s.agentLimit = unix.Rlimit{Cur: s.workloadLimit.Max, Max: s.workloadLimit.Max}
	if err := unix.Setrlimit(unix.RLIMIT_NPROC, &s.agentLimit); err != nil {
		return nil, err
	}
	return s, nil
}

// prepare must precede the first child. It is slow under gVisor, so the agent's first answer does not wait for it.
func (s *spawner) prepare() {
	s.prepared.Do(func() {
		// These would end a Go program. Handled, unlike ignored, they go back to
		// their defaults in children.
		signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGILL, unix.SIGTRAP, unix.SIGABRT,
			unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGPIPE, unix.SIGTERM, unix.SIGSTKFLT, unix.SIGSYS)
		ended := make(chan os.Signal, 1)
		signal.Notify(ended, unix.SIGCHLD)
		go func() {
			for range ended {
				s.reap()
			}
		}()
		runtime.GOMAXPROCS(2) // the agent starts sooner with one
	})
}

// start runs a program in a new session and returns its tree and its status.
//
// A child inherits the limits in force at the fork. It gets the workload's
// process limit that way, and a tag: a unique value of RLIMIT_RSS, which nothing
// enforces. Descendants keep the tag through setsid, double forks and a cleared
// environment, so the whole tree can be found again.
func (s *spawner) start(path string, argv []string, attributes *syscall.ProcAttr) (tree, <-chan unix.WaitStatus, error) {
	s.prepare()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastTag++
	defer unix.Setrlimit(unix.RLIMIT_NPROC, &s.agentLimit) //nolint:errcheck // it was accepted at start
	if err := errors.Join(
		unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: s.lastTag, Max: unix.RLIM_INFINITY}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &s.workloadLimit),
	); err != nil {
		return tree{}, nil, err
	}
	attributes.Sys.Setsid = true
	pid, err := syscall.ForkExec(path, argv, attributes)
	if err != nil {
		return tree{}, nil, err
	}
	status := make(chan unix.WaitStatus, 1)
	s.waiting[pid] = status
	return tree{leader: pid, tag: s.lastTag}, status, nil
}

func (s *spawner) reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if waiter, ok := s.waiting[pid]; ok {
			waiter <- status
			delete(s.waiting, pid)
		}
	}
}
