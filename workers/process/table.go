// Package process follows the commands of one session from outside its sandbox.
//
// The worker is the only reader of a command's stream from the guest. It writes
// the output to a bounded log, which is what clients attach to, enforces the
// timeout, and reports the result to the server.
package process

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// MaxRunning bounds the commands that one session runs at once.
	MaxRunning = 128
	// keptFinished is how many finished commands keep output beyond their Result.
	keptFinished = 8
)

// Config connects a Table to its session.
type Config struct {
	Dir       string
	OutputMiB int64
	// Agent is nil when the sandbox is already gone.
	Agent *wire.Client
	// Report hands a result to the server. It is called until it succeeds.
	Report func(wire.Result) error
	// Record takes the recordings of terminals.
	Record func(wire.Record)
	// Suspended returns how long the sandbox has been in quarantine, all told, and whether it still is.
	Suspended func() (total time.Duration, now bool)
	// Refusals returns what the gateway has lately refused.
	Refusals func(since time.Time) []wire.Refusal
	// Busy marks the session as in use until the returned function is called.
	Busy func() (release func())
}

// Table holds one session's commands.
type Table struct {
	Config
	// session ends with the sandbox. Its cause is the error that commands end with.
	session context.Context
	// offered waits for each command's result to be offered to the server once.
	offered sync.WaitGroup
	// busy counts all work in the directory, until each result has been delivered.
	busy sync.WaitGroup

	mu       sync.Mutex
	byID     map[string]*process
	closed   bool
	running  int
	finished []*process
}

// NewTable returns an empty table.
func NewTable(session context.Context, config Config) *Table {
	return &Table{Config: config, session: session, byID: map[string]*process{}}
}

// Start runs a command and returns a reader at the start of its output.
func (t *Table) Start(request wire.StartProcess) (*Reader, error) { return t.start(request, false) }

// StartService runs a command that does not keep its session from being idle.
func (t *Table) StartService(request wire.StartProcess) error {
	reader, err := t.start(request, true)
	if err == nil {
		reader.Close()
	}
	return err
}

func (t *Table) start(request wire.StartProcess, service bool) (*Reader, error) {
	if err := t.reserve(); err != nil {
		return nil, err
	}
	p := &process{table: t, id: request.ID, record: record{Service: service}}
	stream, err := p.start(request)
	if err != nil {
		_ = os.RemoveAll(p.dir())
		t.unreserve()
		t.offered.Done()
		t.busy.Done()
		return nil, err
	}
	reader, err := p.attach(0)
	t.add(p)
	go p.run(stream)
	return reader, err
}

// Resume picks up the commands that an earlier worker process was following.
func (t *Table) Resume() {
	entries, _ := os.ReadDir(t.Dir)
	for _, entry := range entries {
		p := &process{table: t, id: entry.Name()}
		if err := p.load(); err != nil {
			_ = os.RemoveAll(p.dir())
			continue
		}
		t.mu.Lock()
		t.reserveLocked()
		t.mu.Unlock()
		t.add(p)
		go p.run(nil)
	}
}

// Attach returns a reader of a command's output from offset on.
func (t *Table) Attach(id string, offset int64) (*Reader, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, ok := t.byID[id]
	if !ok {
		return nil, wire.Errorf(wire.CodeProcessNotFound, "the worker no longer holds this process")
	}
	return p.attach(offset)
}

// Close waits until each command's result has been offered to the server once.
// The session must have ended. The returned channel closes when all have been
// delivered and nothing is left on disk.
func (t *Table) Close() <-chan struct{} {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.offered.Wait()
	removed := make(chan struct{})
	go func() {
		defer close(removed)
		t.busy.Wait()
		for _, p := range t.finished {
			p.remove()
		}
		_ = os.RemoveAll(t.Dir)
	}()
	return removed
}

func (t *Table) reserve() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return context.Cause(t.session)
	}
	if t.running >= MaxRunning {
		return wire.Errorf(wire.CodeSandboxBusy, "a session runs at most %d commands at once", MaxRunning)
	}
	t.reserveLocked()
	return nil
}

func (t *Table) reserveLocked() {
	t.running++
	t.offered.Add(1)
	t.busy.Add(1)
}

func (t *Table) unreserve() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running--
}

func (t *Table) add(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[p.id] = p
}

// retire is called once the server has a command's result. The log stays for a
// while if keep is set, at the expense of the oldest one.
func (t *Table) retire(p *process, keep bool) {
	defer t.busy.Done()
	t.mu.Lock()
	if keep {
		t.finished = append(t.finished, p)
		if len(t.finished) <= keptFinished {
			t.mu.Unlock()
			return
		}
		p, t.finished = t.finished[0], t.finished[1:]
	}
	delete(t.byID, p.id)
	t.mu.Unlock()
	p.remove()
}

func (p *process) dir() string { return filepath.Join(p.table.Dir, p.id) }

func (p *process) remove() {
	// A reader that has stalled for this long loses the rest, with an error.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	_ = p.log.remove(ctx)
}
