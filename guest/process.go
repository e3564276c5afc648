package guest

import (
	"bytes"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// outputGrace is how long after a command's exit the children that still hold
// its output may add to it, as in `cmd > >(tee log)`.
const outputGrace = 100 * time.Millisecond

// process is one command that the worker started.
type process struct {
	id        string
	tree      tree
	files     *stdio
	terminal  bool
	output    *window
	exited    chan struct{}
	oomKilled atomic.Bool
	// cell is set if it is code in a context. Its tree is then the kernel's.
	cell *cell

	// inputTurn has room for one writer, so writes do not interleave.
	inputTurn chan struct{}
	// killing holds the exit back until the whole tree is gone.
	killing sync.RWMutex
}

func (a *agent) spawn(request wire.StartProcess) (*process, error) {
	command, err := a.resolveCommand(request)
	if err != nil {
		return nil, err
	}
	files, err := openStdio(request, command.account)
	if err != nil {
		return nil, err
	}
	defer files.closeChild()
	p := &process{
		id: request.ID, files: files, terminal: request.TTY != nil, output: newWindow(),
		exited: make(chan struct{}), inputTurn: make(chan struct{}, 1),
	}
	var status <-chan unix.WaitStatus
	if p.tree, status, err = a.spawner.start(command.path, command.argv, command.attributes(files, p.terminal)); err != nil {
		files.closeAgent()
		return nil, command.explain(err)
	}
	if files.input != nil {
		p.inputTurn <- struct{}{}
		go func() {
			// A command need not read its input.
			_ = p.feedInTurn(context.Background(), bytes.NewReader(request.Stdin), !request.StdinOpen && !p.terminal)
		}()
	}
	go p.supervise(status)
	return p, nil
}

func (p *process) supervise(ended <-chan unix.WaitStatus) {
	var pumps sync.WaitGroup
	for kind, file := range p.files.outputs {
		pumps.Go(func() { pump(file, kind, p.output) })
	}
	status := <-ended
	close(p.exited)
	for _, file := range p.files.outputs {
		_ = file.SetReadDeadline(time.Now().Add(outputGrace))
	}
	pumps.Wait()
	if p.terminal {
		p.files.closeAgent()
	} else {
		_ = p.files.input.Close()
		for _, file := range p.files.outputs {
			go discardRest(file)
		}
	}

	p.killing.Lock()
	defer p.killing.Unlock()
	p.output.finish(wire.Exit{Code: exitCode(status), OOMKilled: p.oomKilled.Load()})
}

func exitCode(status unix.WaitStatus) int32 {
	if status.Signaled() {
		return 128 + int32(status.Signal())
	}
	return int32(status.ExitStatus())
}

func (p *process) finished() bool { return closed(p.exited) }

func closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func (p *process) signal(signal unix.Signal) {
	if signal != unix.SIGKILL {
		p.tree.signal(signal)
		return
	}
	p.killing.RLock()
	defer p.killing.RUnlock()
	p.tree.kill()
}

var errStdinClosed = wire.Errorf(wire.CodeStdinClosed, "the command's input is closed; start it with stdin_open to write later")

// feed copies input to the command, and then ends its input if asked to.
func (p *process) feed(ctx context.Context, input io.Reader, end bool) error {
	if p.files.input == nil {
		return errStdinClosed
	}
	select {
	case p.inputTurn <- struct{}{}:
		return p.feedInTurn(ctx, input, end)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *process) feedInTurn(ctx context.Context, input io.Reader, end bool) error {
	defer func() { <-p.inputTurn }()
	file := p.files.input
	_ = file.SetWriteDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = file.SetWriteDeadline(time.Now()) })()

	const endOfTransmission = "\x04"
	if end && p.terminal {
		input = io.MultiReader(input, bytes.NewReader([]byte(endOfTransmission)))
	}
	_, err := io.Copy(file, input)
	if err != nil {
		return errStdinClosed
	}
	if end && !p.terminal {
		_ = file.Close()
	}
	return nil
}
