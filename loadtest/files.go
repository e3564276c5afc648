package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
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
	our, their, err := alternate(3, func() error {
		if _, err := files.Write(ctx, "/tmp/file", io.LimitReader(filler{}, transferBytes), 0); err != nil {
			return err
		}
		file, err := files.Read(ctx, "/tmp/file")
		if err != nil {
			return err
		}
		return cmp.Or(drain(file), ours.exec(ctx, session.ID, "rm", "/tmp/file"))
	}, func() error {
		return cmp.Or(plainTransfer(dev, session.ID), ours.exec(ctx, session.ID, "rm", "/tmp/file"))
	})
	if err == nil {
		results.expect("file_transfer", results.compare("file_transfer", "ms", our, their), 1.5)
	}
	return err
}

func plainTransfer(dev *devproc.Dev, id string) error {
	in, err := dialInside(dev, id, plainPort)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{in}, io.LimitReader(filler{}, transferBytes), make([]byte, 1<<20))
	if err := errors.Join(err, in.Close()); err != nil {
		return err
	}
	out, err := dialInside(dev, id, plainPort)
	if err != nil {
		return err
	}
	return drain(out)
}
