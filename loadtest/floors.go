package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// leastAgent runs `true` for each byte that it is sent, and answers with one. It has no pipes, accounts or protocol.
const leastAgent = `import os, socket
peer = socket.create_server(("", 9000)).accept()[0]
while peer.recv(1):
    peer.send(b"%d" % os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)[1])`

// floors measures the least that any governed sandbox could do for a start or a command, to set beside the targets.
type floors struct {
	*report
	dev     *devproc.Dev
	ours    governed
	bare    *bare
	journal *os.File
}

func measureFloors(ctx context.Context, results *report, dev *devproc.Dev) error {
	journal, err := os.Create(filepath.Join(dev.Dir, "journal"))
	if err != nil {
		return err
	}
	defer journal.Close()
	return withBare(ctx, dev, func(ours governed, bare *bare) error {
		f := floors{results, dev, ours, bare, journal}
		return errors.Join(f.commands(ctx), f.starts(ctx))
	})
}

// record is the one synced write that must come before an action.
func (f floors) record() error {
	return cmp.Or(failure(f.journal.Write(make([]byte, 512))), f.journal.Sync())
}

// withLeastAgent gives a new session, and a way to record a command and have leastAgent run it there.
func (f floors) withLeastAgent(ctx context.Context, use func(id string, command func() error) error) (err error) {
	id, err := f.ours.create(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.ours.remove(ctx, id)) }()
	if _, err := f.dev.Client.StartProcess(ctx, id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Argv: []string{"python3", "-ISc", leastAgent}}}); err != nil {
		return err
	}
	time.Sleep(time.Second)
	least, err := dialInside(f.dev, id, plainPort)
	if err != nil {
		return err
	}
	defer least.Close()
	return use(id, func() error {
		return cmp.Or(f.record(), failure(least.Write([]byte{0})), failure(least.Read(make([]byte, 1))))
	})
}

// commands also times each of our layers, in a sandbox that has settled.
func (f floors) commands(ctx context.Context) (err error) {
	bareID, err := f.bare.create(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.bare.remove(ctx, bareID)) }()
	return f.withLeastAgent(ctx, func(id string, least func() error) error {
		agent := wire.NewClient(func(context.Context) (net.Conn, error) { return dialInside(f.dev, id, wire.AgentPort) })
		defer agent.Close()
		var last string
		times, err := inTurn(200, 5*time.Millisecond,
			func() error { return f.bare.execTrue(ctx, bareID) },
			least,
			func() error { last = ids.New("prc"); return askAgent(ctx, agent, last) },
			func() error { return agent.Call(ctx, http.MethodDelete, "/processes/"+last, nil, nil) },
			func() error { return f.ours.execTrue(ctx, id) },
			f.record)
		if err == nil {
			f.compare("exec_floor", "ms", times[1], times[0])
			f.compare("exec_agent", "ms", times[2], times[0])
			f.note("agent_round_trip_ms", times[3])
			f.compare("exec_settled", "ms", times[4], times[0])
			f.note("synced_write_ms", times[5])
		}
		return err
	})
}

// askAgent runs `true` as a worker would.
func askAgent(ctx context.Context, agent *wire.Client, id string) error {
	frames, err := agent.Open(ctx, http.MethodPost, "/processes", wire.StartProcess{ID: id, Argv: []string{"true"}})
	if err != nil {
		return err
	}
	defer frames.Close()
	return failure(io.Copy(io.Discard, frames))
}

// shellOnly is bare with a shell in place of an agent. It has no network, and keeps no record.
type shellOnly struct{ *bare }

func (s shellOnly) create(ctx context.Context) (string, error) { return s.createAndHear(ctx) }
func (shellOnly) execTrue(context.Context, string) error       { return nil }

func (f floors) starts(ctx context.Context) error {
	least, their, err := sampleBoth(ctx, shellOnly{f.bare}, f.bare, coldStarts, 50*time.Millisecond)
	var warm []float64
	for i := 0; i < 15 && err == nil; i++ {
		err = f.withLeastAgent(ctx, func(_ string, command func() error) error {
			first, err := inTurn(1, 400*time.Millisecond, func() error { return cmp.Or(f.record(), command()) })
			warm = append(warm, first...)
			return err
		})
	}
	if err == nil {
		f.compare("cold_start_floor", "ms", median(least.start), median(their.start))
		f.compare("warm_start_floor", "ms", median(warm), median(their.start))
	}
	return err
}
