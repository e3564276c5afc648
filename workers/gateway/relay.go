package gateway

import (
	"io"
	"strings"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/names"
)

// serveTCP relays a connection that only its address names. If that could be either
// of two hosts, it goes to neither.
func (s *Session) serveTCP(in *inbound, candidates []string) {
	var denial *policy.Decision
	switch host := in.guess(candidates); {
	case len(candidates) == 1 || !names.Synthetic(in.dialled.Addr()):
		denial = in.disagrees(host)
	case len(candidates) == 0:
		denial = deny(CodeUnknownAddress, "no name with the address %s was looked up lately; look the host up again", host)
	default:
		denial = deny(CodeUnknownAddress, "the address %s could be any of %s", host, strings.Join(candidates, ", "))
	}
	s.relay(in, policy.ChannelTCP, in.guess(candidates), denial)
}

// relay decides an uninspected connection, unless it is refused already.
func (s *Session) relay(in *inbound, channel, host string, refusal *policy.Decision) {
	if s.ctx.Err() != nil {
		return
	}
	f := s.newFlow(s.ctx, policy.Request{Channel: channel, Host: host, Port: in.dialled.Port()})
	defer f.cancel()
	defer f.release()
	if _, denial := f.admit(func(*Rules) *policy.Decision { return refusal }); denial != nil {
		f.refuse(denial)
		in.reset()
		return
	}
	err := errPanic
	defer func() { f.finish(0, err) }()
	f.own(in.socket)
	upstream, err := s.upstreams.dial(f.ctx, f.hostPort())
	if err != nil {
		f.guarded(err)
		in.reset()
		return
	}
	defer upstream.Close()
	f.own(socketOf(upstream))
	err = f.splice(in, in, upstream)
}

// splice copies both ways until both have ended. An end is passed on as an end,
// and an error as a reset of the flow's sockets.
func (f *flow) splice(fromClient io.Reader, toClient io.Writer, upstream io.ReadWriter) error {
	var once sync.Once
	var failure error
	oneWay := func(to io.Writer, from io.Reader) {
		if err := f.session.contain(func() error { return pump(to, from) }); err == nil {
			_ = closeWrite(to) // if the peer is gone, the other direction finds out
		} else {
			once.Do(func() { failure = err; f.resetSockets() })
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { oneWay(upstream, f.outbound(fromClient)) })
	oneWay(toClient, f.hidden.Reader(f.inbound(upstream)))
	sending.Wait()
	return failure
}

func (f *flow) resetSockets() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.resetLocked()
}
