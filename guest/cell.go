package guest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// interruptGrace is how long a cell that has timed out has to stop, before its kernel is killed.
const interruptGrace = 2 * time.Second

// cell is a piece of code, which the worker follows as it does any command.
type cell struct {
	kernel *kernel
	// dropped is closed by a signal that comes before its turn.
	dropped chan struct{}

	mu            sync.Mutex
	running, over bool
	// status replaces the kernel's word, unless it is 0.
	status int32
}

func (a *agent) startCell(request wire.StartProcess) (*process, error) {
	c, err := a.findContext(request.Cell.ContextID)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kernel == nil || closed(c.kernel.ended) {
		if c.kernel, err = a.startKernel(c.CodeContext, request.Env); err != nil {
			return nil, err
		}
		go c.closeAfter(c.kernel)
	}
	p := &process{
		id: request.ID, tree: c.kernel.tree, files: &stdio{}, output: newWindow(), exited: make(chan struct{}),
		cell: &cell{kernel: c.kernel, dropped: make(chan struct{})},
	}
	before, finished := c.last, make(chan struct{})
	c.last = finished
	go func() {
		defer close(finished)
		status := p.cell.run(before, request, p.output)
		close(p.exited)
		p.output.finish(wire.Exit{Code: status, OOMKilled: p.oomKilled.Load()})
		if before != nil {
			<-before
		}
	}()
	return p, nil
}

// closeAfter frees a kernel's files once it has ended and no cell reads them.
func (c *codeContext) closeAfter(k *kernel) {
	<-k.ended
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	<-last
	k.close()
}

func (c *cell) run(before <-chan struct{}, request wire.StartProcess, output *window) int32 {
	if before != nil {
		select {
		case <-before:
		case <-c.dropped:
		}
	}
	c.mu.Lock()
	c.running = !c.over
	c.mu.Unlock()
	if !c.running {
		raise(output, "Interrupted", "the cell was stopped before its turn")
		return c.status
	}
	status, survived := c.kernel.run(request.Command, request.Cell.Env, output)
	if !survived {
		raise(output, "ContextLost", fmt.Sprintf("the interpreter ended with status %d; the next cell starts a new one, with no state", status))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = true
	return cmp.Or(c.status, status)
}

func raise(output *window, name, value string) {
	line, _ := json.Marshal(map[string]any{"exception": map[string]string{"name": name, "value": value, "traceback": name + ": " + value}})
	output.add(wire.FrameDisplay, append(line, '\n'))
}

func (c *cell) signal(signal unix.Signal, timeout bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.over:
	case !c.running:
		c.over, c.status = true, 128+int32(signal)
		close(c.dropped)
	case timeout:
		c.status = 128 + int32(signal)
		c.kernel.interrupt()
		// A kernel that had not yet begun the cell has missed that.
		time.AfterFunc(interruptGrace/2, func() { c.signal(unix.SIGINT, false) })
		time.AfterFunc(interruptGrace, func() { c.signal(signal, false) })
	case signal == unix.SIGINT:
		c.kernel.interrupt()
	case signal == unix.SIGKILL:
		c.kernel.tree.kill()
	default:
		c.kernel.signal(signal)
	}
}
