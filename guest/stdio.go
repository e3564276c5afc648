package guest

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// stdio is both ends of a command's three standard files.
type stdio struct {
	child [3]*os.File
	// input is nil where the command reads /dev/null.
	input   *os.File
	outputs map[wire.FrameKind]*os.File
}

func openStdio(request wire.StartProcess, owner account) (*stdio, error) {
	s := &stdio{outputs: map[wire.FrameKind]*os.File{}}
	var err error
	if request.TTY != nil {
		err = s.openTerminal(*request.TTY)
	} else {
		err = s.openPipes(request.StdinOpen || len(request.Stdin) > 0)
	}
	if err != nil {
		s.closeChild()
		s.closeAgent()
		return nil, err
	}
	if owner.credential() != nil {
		// Opening /dev/stderr and the like checks the owner.
		for i, file := range s.child {
			if i > 0 || s.input != nil {
				_ = file.Chown(owner.Uid, owner.Gid)
			}
		}
	}
	return s, nil
}

func (s *stdio) openPipes(withInput bool) (err error) {
	if withInput {
		s.input, s.child[0], err = openPipe(writeEnd)
	} else {
		s.child[0], err = openUnpolled(os.DevNull)
	}
	if err != nil {
		return err
	}
	if s.outputs[wire.FrameStdout], s.child[1], err = openPipe(readEnd); err != nil {
		return err
	}
	s.outputs[wire.FrameStderr], s.child[2], err = openPipe(readEnd)
	return err
}

func (s *stdio) openTerminal(size wire.TTYSize) error {
	master, terminal, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	s.child = [3]*os.File{terminal, terminal, terminal}
	// pty leaves the master blocking, and deadlines need it otherwise.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	s.input = os.NewFile(uintptr(fd), "terminal")
	s.outputs[wire.FrameStdout] = s.input
	return errors.Join(err, s.resize(size))
}

func (s *stdio) resize(size wire.TTYSize) error {
	return control(s.input, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

func (s *stdio) closeChild() {
	for _, file := range s.child {
		_ = file.Close()
	}
}

func (s *stdio) closeAgent() {
	_ = s.input.Close()
	for _, file := range s.outputs {
		_ = file.Close()
	}
}

// control uses a file's descriptor without making it blocking, as Fd would.
func control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := raw.Control(func(fd uintptr) { result = use(int(fd)) }); err != nil {
		return err
	}
	return result
}

// Fresh memory costs page faults, which are dear under gVisor.
var pumpBuffers = sync.Pool{New: func() any { return new([wire.MaxFrame]byte) }}

// pump moves output into the window until the file ends or its deadline passes.
// At the deadline it still takes what is already written, so a slow reader loses
// nothing.
func pump(file *os.File, kind wire.FrameKind, into *window) {
	pooled := pumpBuffers.Get().(*[wire.MaxFrame]byte)
	defer pumpBuffers.Put(pooled)
	buffer := pooled[:]
	for {
		n, err := file.Read(buffer)
		if n > 0 {
			into.add(kind, buffer[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return
		}
	}
	const largestPipe = 1 << 20
	_ = control(file, func(fd int) error {
		for total := 0; total < largestPipe; {
			n, err := unix.Read(fd, buffer)
			if n <= 0 {
				return err
			}
			into.add(kind, buffer[:n])
			total += n
		}
		return nil
	})
}

// discardRest keeps reading for the children that a command left behind, which
// would otherwise die of SIGPIPE.
func discardRest(file *os.File) {
	_ = file.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, file)
	_ = file.Close()
}
