// Package stream copies bulk data in flat memory.
package stream

import (
	"io"
	"sync"
)

// Each write costs a system call, which is dear under gVisor, and a frame in
// every tunnel on the way, so the buffer is larger than io.Copy's.
type buffer [256 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Copy is io.Copy with a large, shared buffer.
func Copy(destination io.Writer, source io.Reader) error {
	_, err := copyCounting(destination, source)
	return err
}

func copyCounting(destination io.Writer, source io.Reader) (int64, error) {
	b := buffers.Get().(*buffer)
	defer buffers.Put(b)
	// Hiding ReadFrom and WriteTo keeps them from using small buffers of their own.
	return io.CopyBuffer(struct{ io.Writer }{destination}, struct{ io.Reader }{source}, b[:])
}

// Body is a request's body that net/http sends with Copy's buffer, and not with its own small one.
type Body struct{ io.ReadCloser }

// WriteTo implements io.WriterTo.
func (b Body) WriteTo(destination io.Writer) (int64, error) {
	return copyCounting(destination, b.ReadCloser)
}

// Filling gathers a source's small pieces into reads that fill their buffer. It is for data that nobody awaits piece by piece.
type Filling struct{ io.Reader }

func (f Filling) Read(p []byte) (filled int, err error) {
	for n := 0; filled < len(p) && err == nil; filled += n {
		n, err = f.Reader.Read(p[filled:])
	}
	return filled, err
}

// Relay is Copy with a flush after each write, for sources that then go quiet.
func Relay(destination io.Writer, flush func() error, source io.Reader) error {
	return Copy(flushing{destination, flush}, source)
}

type flushing struct {
	io.Writer
	flush func() error
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.Writer.Write(p)
	if err == nil {
		err = f.flush()
	}
	return n, err
}
