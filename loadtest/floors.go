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

const floorRounds = 200

// leastAgent runs `true` for each byte that it is sent, and answers with one. It has no pipes, accounts or protocol.
const leastAgent = `import os, socket
peer = socket.create_server(("", 9000)).accept()[0]
while peer.recv(1):
    peer.send(b"%d" % os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)[1])`

// measureFloors takes a command apart: the least that any governed sandbox could do for one, and what each of our layers adds.
func measureFloors(ctx context.Context, results *report, dev *devproc.Dev) error {
	return withBare(ctx, dev, func(ours governed, bare *bare) (err error) {
		bareID, err := bare.create(ctx)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, bare.remove(ctx, bareID)) }()
		id, err := ours.create(ctx)
		if err != nil {
			return err
		}
		if _, err := dev.Client.StartProcess(ctx, id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Argv: []string{"python3", "-ISc", leastAgent}}}); err != nil {
			return err
		}
		time.Sleep(time.Second)
		least, errDial := dialInside(dev, id, plainPort)
		journal, err := os.Create(filepath.Join(dev.Dir, "journal"))
		if err := cmp.Or(errDial, err); err != nil {
			return err
		}
		defer least.Close()
		defer journal.Close()
		agent := wire.NewClient(func(context.Context) (net.Conn, error) { return dialInside(dev, id, wire.AgentPort) })
		defer agent.Close()
		var last string
		times, err := inTurn(floorRounds, 5*time.Millisecond,
			func() error { return cmp.Or(write(journal, make([]byte, 512)), journal.Sync()) },
			func() error { return cmp.Or(write(least, []byte{0}), read(least, make([]byte, 1))) },
			func() error { last = ids.New("prc"); return askAgent(ctx, agent, last) },
			func() error { return agent.Call(ctx, http.MethodDelete, "/processes/"+last, nil, nil) },
			func() error { return ours.execTrue(ctx, id) },
			func() error { return bare.execTrue(ctx, bareID) })
		if err != nil {
			return err
		}
		record, spawn, throughAgent, roundTrip, whole, theirs := times[0], times[1], times[2], times[3], times[4], times[5]
		results.note("synced_write_ms", record)
		results.note("agent_round_trip_ms", roundTrip)
		results.compare("exec_floor", "ms", record+spawn, theirs)
		results.compare("exec_agent", "ms", throughAgent, theirs)
		results.compare("exec_whole", "ms", whole, theirs)
		return nil
	})
}

func write(w io.Writer, p []byte) error { _, err := w.Write(p); return err }
func read(r io.Reader, p []byte) error  { _, err := io.ReadFull(r, p); return err }

// askAgent runs `true` as a worker would.
func askAgent(ctx context.Context, agent *wire.Client, id string) error {
	frames, err := agent.Open(ctx, http.MethodPost, "/processes", wire.StartProcess{ID: id, Argv: []string{"true"}})
	if err != nil {
		return err
	}
	defer frames.Close()
	_, err = io.Copy(io.Discard, frames)
	return err
}
