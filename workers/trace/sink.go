package trace

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// settleDelay is how long counts are gathered under a flood.
const settleDelay = 2 * time.Second

// A packet is no larger than its sender's socket buffer, which is below this by default.
type packet [256 << 10]byte

var packets = sync.Pool{New: func() any { return new(packet) }}

// Config describes one sandbox's sink.
type Config struct {
	Socket string
	// Root says whether set-user-ID programs take effect in the sandbox.
	Root   bool
	Record func(wire.Record)
	// Ended is called if gVisor closes the trace.
	Ended func()
}

// Sink receives one sandbox's trace. Who connects is never in doubt, since each
// sandbox has a socket of its own.
type Sink struct {
	Config
	listener *net.UnixListener

	mu               sync.Mutex
	conn             *net.UnixConn
	tracker          *tracker
	settling, closed bool
}

// Listen must come before the sandbox starts, which fails without a sink.
func Listen(config Config) (*Sink, error) {
	_ = os.Remove(config.Socket) // an earlier worker's
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: config.Socket, Net: "unixpacket"})
	if err != nil {
		return nil, err
	}
	s := &Sink{Config: config, listener: listener, tracker: newTracker(config.Root, config.Record)}
	go s.serve()
	return s, nil
}

// serve takes one connection. With the listener closed, the socket's name goes too.
func (s *Sink) serve() {
	conn, err := s.listener.AcceptUnix()
	if _ = s.listener.Close(); err != nil {
		return
	}
	s.mu.Lock()
	s.conn = conn
	closed := s.closed
	s.mu.Unlock()
	raw, err := conn.SyscallConn()
	if err == nil && !closed && shakeHands(conn) == nil {
		_ = raw.Read(func(fd uintptr) (done bool) {
			for {
				if more, ended := s.read(fd); !more {
					return ended
				}
			}
		})
	}
	_ = conn.Close()
	s.Ended()
}

func shakeHands(conn net.Conn) error {
	if _, err := conn.Read(make([]byte, 1024)); err != nil {
		return err
	}
	const version = 1
	_, err := conn.Write(protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), version))
	return err
}

// read takes some of what has arrived, and never waits.
func (s *Sink) read(fd uintptr) (more, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	buffer := packets.Get().(*packet)
	defer packets.Put(buffer)
	defer s.settleLaterLocked()
	for range 1024 { // more than a socket holds
		n, _, err := unix.Recvfrom(int(fd), buffer[:], unix.MSG_DONTWAIT|unix.MSG_TRUNC)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			return false, false
		case err != nil || n == 0 || s.closed:
			return false, true
		case n > len(buffer):
			s.tracker.lost++
		default:
			s.tracker.take(buffer[:n])
		}
	}
	return true, false
}

func (s *Sink) settleLaterLocked() {
	if s.settling || !s.tracker.unsettled() {
		return
	}
	s.settling = true
	time.AfterFunc(settleDelay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.settling = false
		s.tracker.settle()
	})
}

// Drain returns once what gVisor has sent so far has been taken in. The sandbox
// must have started. A nil Sink does nothing.
func (s *Sink) Drain() {
	if s == nil {
		return
	}
	s.mu.Lock()
	conn := s.conn
	s.mu.Unlock()
	if conn == nil {
		return
	}
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { s.read(fd) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.recordAllBlind()
}

// Close records what is left. A nil Sink does nothing.
func (s *Sink) Close() {
	if s == nil {
		return
	}
	_ = s.listener.Close()
	s.Drain()
	s.mu.Lock()
	conn := s.conn
	s.closed = true
	s.tracker.settle()
	s.mu.Unlock()
	if conn != nil {
		_ = conn.Close()
	}
}
