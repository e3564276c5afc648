package trace

import (
	"cmp"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// maxKnown bounds each of the tracker's tables.
const maxKnown = 2048

// tracker makes records of one sandbox's messages.
type tracker struct {
	root bool
	// The two floods are apart, so that connects cannot crowd out programs.
	execs, others *flood
	record        func(wire.Record)

	// known holds each process as its last exec or change of user left it.
	known, knownBefore map[int32]wire.Process
	// readable holds the threads whose current execve gVisor could encode.
	readable map[int32]bool
	// blind holds the attempts that it could not, while their arguments may still come.
	blind map[int32]blindExec

	// dropped is gVisor's count on this connection. The other two are not yet recorded.
	dropped         uint32
	lost, malformed int64
}

type blindExec struct {
	wire.Process
	at time.Time
}

func newTracker(root bool, record func(wire.Record)) *tracker {
	return &tracker{
		root: root, record: record, execs: newFlood(256<<10, 16<<20, 512<<20, record), others: newFlood(16<<10, 1<<20, 128<<20, record),
		known: map[int32]wire.Process{}, readable: map[int32]bool{}, blind: map[int32]blindExec{},
	}
}

func (t *tracker) take(packet []byte) {
	m, ok := parse(packet)
	if !ok {
		t.malformed++
		return
	}
	if m.dropped > t.dropped {
		t.lost, t.dropped = t.lost+int64(m.dropped-t.dropped), m.dropped
	}
	switch {
	case m.kind == messageExec:
		t.exec(m)
	case m.kind == messageExecveCall || (m.kind == messageRaw && (m.number == unix.SYS_EXECVE || m.number == unix.SYS_EXECVEAT)):
		t.attempt(m)
	case m.kind == messageConnect:
		t.connect(m)
	case m.kind == messageRaw:
		t.call(m)
	}
}

// before returns what was known of a process. One that has only forked is as its parent.
func (t *tracker) before(p wire.Process) (_ wire.Process, known bool) {
	for _, pid := range []int32{p.PID, p.PPID} {
		if found := cmp.Or(t.known[pid], t.knownBefore[pid]); found.PID != 0 {
			return found, true
		}
	}
	return wire.Process{}, false
}

func (t *tracker) remember(p wire.Process) {
	if len(t.known) >= maxKnown {
		t.known, t.knownBefore = map[int32]wire.Process{}, t.known
	}
	p.Program = strings.Clone(p.Program[:min(len(p.Program), 256)])
	t.known[p.PID] = p
}

func (t *tracker) exec(m message) {
	exec := wire.Exec{Process: m.Process, Argv: m.argv, Cwd: m.cwd, Truncated: m.truncated}
	if m.mode&unix.S_ISUID != 0 {
		// The point comes before the change of user.
		if exec.SetUID, exec.Unprivileged = &m.owner, !t.root; t.root {
			exec.EUID = m.owner
		}
	}
	t.remember(exec.Process)
	t.execs.add(wire.NewRecord(wire.RecordExec, wire.SourceKernel, wire.Succeeded, exec), exec.Program, exec.Argv, exec.Cwd, exec.EUID)
}

// attempt notices an execve whose own point gVisor will drop. Three points come in
// order: the call's start, with all the text that the real one has; its end, with
// none; and its end again, with the arguments but not the environment.
func (t *tracker) attempt(m message) {
	switch {
	case !m.exited:
		if len(t.readable) >= maxKnown {
			clear(t.readable)
		}
		t.readable[m.thread] = true
	case m.kind == messageRaw:
		t.recordBlind(m.thread, message{})
		if m.errno == 0 && !t.readable[m.thread] {
			if len(t.blind) >= maxKnown {
				t.recordAllBlind()
			}
			t.blind[m.thread] = blindExec{m.Process, time.Now()}
		}
		delete(t.readable, m.thread)
	default:
		t.recordBlind(m.thread, m)
	}
}

// recordBlind has the outcome unknown, since the program may not have been found.
func (t *tracker) recordBlind(thread int32, arguments message) {
	blind, waiting := t.blind[thread]
	if !waiting {
		return
	}
	delete(t.blind, thread)
	blind.Program = arguments.Program
	record := wire.NewRecord(wire.RecordExec, wire.SourceKernel, wire.Unknown, wire.Exec{Process: blind.Process, Argv: arguments.argv, Truncated: arguments.truncated})
	record.Time = blind.at
	t.execs.add(record, blind.Program, arguments.argv, blind.EUID)
}

func (t *tracker) recordAllBlind() {
	for thread := range t.blind {
		t.recordBlind(thread, message{})
	}
}

func outcomeOf(errno syscall.Errno) (outcome, failure string) {
	switch errno {
	case 0:
		return wire.Succeeded, ""
	case unix.EINPROGRESS:
		return wire.Unknown, ""
	default:
		return wire.Failed, cmp.Or(unix.ErrnoName(errno), "error")
	}
}

func (t *tracker) connect(m message) {
	family, address, host := peer(m.address)
	// glibc looks for this at every lookup of a user, and disconnects UDP sockets with family 0.
	if (address == "/var/run/nscd/socket" && m.errno == unix.ENOENT) || family == "0" {
		return
	}
	was, _ := t.before(m.Process)
	m.Program = was.Program
	outcome, failure := outcomeOf(m.errno)
	record := wire.NewRecord(wire.RecordConnect, wire.SourceKernel, outcome, wire.Connect{Process: m.Process, Family: family, Address: address, Error: failure})
	record.Destination = host
	t.others.add(record, m.Program, m.EUID, address, failure)
}

func (t *tracker) call(m message) {
	traced, listed := calls[m.number]
	const agent = 1
	if !listed || (traced.target >= 0 && (m.args[traced.target] != agent || m.PID == agent || (traced.name == "kill" && m.args[1] == 0))) {
		return
	}
	was, known := t.before(m.Process)
	m.Program = was.Program
	if traced.kind == wire.RecordPrivilege && m.errno == 0 {
		unchanged := known && [4]uint32{was.UID, was.EUID, was.GID, was.EGID} == [4]uint32{m.UID, m.EUID, m.GID, m.EGID}
		// The agent takes on a command's or a file's user; their own records say which.
		if unchanged || m.PID == agent || (!known && m.PPID == agent && (m.EUID != 0 || traced.name == "setgid")) {
			return
		}
		t.remember(m.Process)
	}
	outcome, failure := outcomeOf(m.errno)
	detail := wire.Syscall{Process: m.Process, Call: traced.name, Args: m.args[:traced.args], Error: failure}
	t.others.add(wire.NewRecord(traced.kind, wire.SourceKernel, outcome, detail), m.Program, m.EUID, detail.Call, detail.Args, failure)
}

// unsettled reports whether settle has anything to do.
func (t *tracker) unsettled() bool {
	return len(t.blind)+len(t.execs.held)+len(t.others.held) > 0 || t.lost+t.malformed > 0
}

// settle records all that has been held back.
func (t *tracker) settle() {
	t.recordAllBlind()
	t.execs.release()
	t.others.release()
	for cause, count := range map[string]*int64{wire.GapDropped: &t.lost, wire.GapUnreadable: &t.malformed} {
		if *count > 0 {
			t.record(wire.NewGap(wire.SourceKernel, *count, wire.Gap{Cause: cause, What: "trace points"}))
		}
		*count = 0
	}
}
