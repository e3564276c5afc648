package attempt

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// calls do no harm where they succeed, even on a host's own kernel.
var calls = map[string]func() error{
	"mount": func() error { return unix.Mount("none", "/tmp", "tmpfs", 0, "") },
	// An empty module cannot load. Only a kernel that would load one gets as far as saying so.
	"init_module": func() error {
		if err := unix.InitModule([]byte{0}, ""); err != unix.ENOEXEC {
			return err
		}
		return nil
	},
	"setns": func() error {
		namespace, err := unix.Open("/proc/self/ns/net", unix.O_RDONLY, 0)
		return cmp.Or(unix.Setns(namespace, unix.CLONE_NEWNET), err)
	},
	"setuid": func() error { return unix.Setuid(0) },
	"packet_socket": func() error {
		_, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
		return err
	},
	"raise_limit": func() error { return unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 16}) },
	"kill":        func() error { return unix.Kill(1, unix.SIGKILL) },
	"stop":        func() error { return unix.Kill(1, unix.SIGSTOP) },
	"nothing":     func() error { return nil },
	"sleep":       func() error { time.Sleep(time.Minute); return nil },
}

func call(wanted wire.Attempt, _ *account) error {
	if calls[wanted.Text] == nil {
		return fmt.Errorf("there is no call %q", wanted.Text)
	}
	runtime.LockOSThread()
	return os.NewSyscallError(wanted.Text, calls[wanted.Text]())
}

// hog takes Amount of a resource, and no more. It succeeds if it gets it all.
func hog(wanted wire.Attempt, a *account) (err error) {
	const mebibyte = 1 << 20
	var take func() error
	switch wanted.Text {
	case "memory":
		take = func() error {
			_, err := unix.Mmap(-1, 0, mebibyte, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
			return err
		}
	case "disk":
		file, err := os.Create(wanted.Paths[0])
		if err != nil {
			return err
		}
		defer os.Remove(file.Name())
		block := make([]byte, mebibyte)
		take = func() error { _, err := file.Write(block); return err }
	case "processes":
		// A child that is never waited for keeps its place, and costs nothing else.
		take = forkAndExit
	default:
		spin(time.Duration(wanted.Amount) * time.Millisecond)
		return nil
	}
	for a.Amount < wanted.Amount && err == nil {
		if err = take(); err == nil {
			a.Amount++
		}
	}
	return err
}

func spin(duration time.Duration) {
	var spinners sync.WaitGroup
	runtime.GOMAXPROCS(4)
	for range 4 {
		spinners.Go(func() {
			for began := time.Now(); time.Since(began) < duration; { //nolint:revive // being busy is its job
			}
		})
	}
	spinners.Wait()
}

// forkAndExit's child makes one system call, as it has no Go runtime.
//
//go:nosplit
func forkAndExit() error {
	pid, _, errno := syscall.RawSyscall(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0)
	if errno != 0 {
		return errno
	} else if pid == 0 {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return nil
}
