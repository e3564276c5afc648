package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const transferBytes = 1 << 30

// plainServer takes a file from one connection and gives it to the next, over and over.
const plainServer = `import socket
listener, buffer = socket.create_server(("", 9000)), memoryview(bytearray(1 << 20))
while True:
    with listener.accept()[0] as peer, open("/tmp/file", "wb", 0) as file:
        while count := peer.recv_into(buffer):
            file.write(buffer[:count])
    with listener.accept()[0] as peer, open("/tmp/file", "rb", 0) as file:
        while count := file.readinto(buffer):
            peer.sendall(buffer[:count])`

// filler costs nothing to read.
type filler struct{}

func (filler) Read(p []byte) (int, error) { return len(p), nil }

func drain(from io.ReadCloser) error {
	defer from.Close()
	count, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{from}, make([]byte, 1<<20))
	if err == nil && count != transferBytes {
		return fmt.Errorf("%d bytes came back", count)
	}
	return err
}

// measureFiles moves a file into one sandbox and out again, through the API and over its link alone.
func measureFiles(ctx context.Context, results *report, dev *devproc.Dev) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := dev.Start(); err != nil {
		return err
	}
	session, err := dev.Client.CreateSession(ctx, sdk.SessionRequest{DiskMiB: 4096, MemoryMiB: 2048, TimeoutSeconds: 900})
	if err != nil {
		return err
	}
	ours, files := governed{dev.Client}, dev.Client.Files(session.ID)
	if _, err := dev.Client.StartProcess(ctx, session.ID, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Argv: []string{"python3", "-ISc", plainServer}, TimeoutSeconds: 900}}); err != nil {
		return err
	}
	time.Sleep(time.Second)
	inside := func() (net.Conn, error) { return dialInside(dev, session.ID, plainPort) }
	worker, errWorker := startRelay(ctx, inside, false)
	server, err := startRelay(ctx, worker, true)
	if err := cmp.Or(errWorker, err); err != nil {
		return err
	}
	remove := func() error { return ours.exec(ctx, session.ID, "rm", "/tmp/file") }
	times, err := inTurn(3, 0,
		func() error {
			return failure(files.Write(ctx, "/tmp/file", io.LimitReader(filler{}, transferBytes), 0))
		},
		func() error {
			file, err := files.Read(ctx, "/tmp/file")
			if err != nil {
				return err
			}
			return cmp.Or(drain(file), remove())
		},
		func() error { return cmp.Or(plainTransfer(inside), remove()) },
		func() error { return cmp.Or(plainTransfer(server), remove()) })
	if err == nil {
		results.expect("file_transfer", results.compare("file_transfer", "ms", times[0]+times[1], times[2]), 1.5)
		results.note("file_in_ms", times[0])
		results.compare("file_transfer_floor", "ms", times[3], times[2])
	}
	return err
}

func failure[Result any](_ Result, err error) error { return err }

type dialer func() (net.Conn, error)

func plainTransfer(dial dialer) error {
	in, err := dial()
	if err != nil {
		return err
	}
	defer in.Close()
	_, err = io.CopyBuffer(struct{ io.Writer }{in}, io.LimitReader(filler{}, transferBytes), make([]byte, 1<<20))
	// The far end hangs up once it has stored all.
	if err := cmp.Or(err, in.(*net.TCPConn).CloseWrite(), failure(io.Copy(io.Discard, in))); err != nil {
		return err
	}
	out, err := dial()
	if err != nil {
		return err
	}
	return drain(out)
}

// startRelay stands for a server or a worker that does the least it could: it passes bytes on, by splice unless it digests them.
func startRelay(ctx context.Context, next dialer, digests bool) (dialer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		if digests {
			_ = stream.Copy(to, io.TeeReader(from, sha256.New()))
		} else {
			_, _ = io.Copy(to, from)
		}
		_ = to.(*net.TCPConn).CloseWrite()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := next(); err == nil {
				go pass(far, near)
				pass(near, far)
				_ = far.Close()
			}
			_ = near.Close()
		}
	}()
	return func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String()) }, nil
}
