package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// silenceLimit is how long the agent goes unasked when it has not said that it is ready.
const silenceLimit = 100 * time.Millisecond

// listenForAgent opens the socket to which a new agent sends one datagram when it is ready. Asking it over and over
// instead would take processor time from its start. The socket must be closed before any workload runs.
func (n network) listenForAgent() (ready *net.UDPConn, err error) {
	err = inNetns(n.gateway, func() (err error) {
		ready, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(gatewayIP, wire.AgentPort)))
		return err
	})
	return ready, err
}

// askAgent returns its first answer.
func (c *creation) askAgent(ctx context.Context) (info wire.GuestInfo, _ error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		_ = c.ready.SetReadDeadline(time.Now().Add(silenceLimit))
		_, _ = c.ready.Read(make([]byte, 1))
		// A sandbox that has died answers nothing at all, not even with a refusal.
		attempt, stop := context.WithTimeout(ctx, 5*time.Second)
		err := c.Agent.Ask(attempt, http.MethodGet, "/info", nil, &info, wire.MaxAnswer)
		stop()
		if err == nil || wire.IsReported(err) || ctx.Err() != nil || !c.cgroup.Populated() {
			return info, err
		}
	}
}

// checkGuestLimits can believe the agent, since no workload has run yet.
func (c *creation) checkGuestLimits(ctx context.Context) error {
	got, err := c.askAgent(ctx)
	if err != nil {
		return err
	}
	disks, size := c.spec.disks()
	want := wire.GuestInfo{
		MemoryBytes: c.spec.Limits.MemoryMiB << 20, DiskBytes: size * int64(len(disks)), Processes: c.spec.Limits.Processes,
	}
	for _, volume := range c.spec.Volumes {
		want.DiskBytes += volume.SizeMiB << 20
	}
	if got != want {
		return fmt.Errorf("the sandbox has the limits %+v, not %+v", got, want)
	}
	return nil
}
