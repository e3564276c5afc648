package guest

import (
	"os"

	"golang.org/x/sys/unix"
)

// os.Open and os.Pipe offer every file to Go's poller, at up to five system calls
// each. Under gVisor those would be a good part of starting a command.

// openUnpolled opens a file for reading, without deadlines.
func openUnpolled(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

const readEnd, writeEnd = 0, 1

// openPipe returns one end for the agent, which takes deadlines, and the other for a child, which blocks.
func openPipe(agentEnd int) (agent, child *os.File, _ error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe2", err)
	}
	_, err := unix.FcntlInt(uintptr(ends[agentEnd]), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(ends[agentEnd]), "pipe"), os.NewFile(uintptr(ends[1-agentEnd]), "pipe"), err
}
