package gateway

import (
	"cmp"
	"errors"
	"io"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/http1"
)

type readerFunc func([]byte) (int, error)

func (read readerFunc) Read(p []byte) (int, error) { return read(p) }

var errCut = errors.New("the gateway cut the connection")

// outbound counts and paces what the sandbox sends, and gives out nothing once the
// flow is cut.
func (f *flow) outbound(source io.Reader) io.Reader {
	s := f.session
	return readerFunc(func(p []byte) (int, error) {
		n, err := source.Read(s.account.portion(p))
		var denial *policy.Decision
		if fault, malformed := errors.AsType[http1.Malformed](err); malformed {
			denial = deny(CodeMalformedRequest, "%v", fault)
		} else if n == 0 {
			return 0, err
		} else if ended := cmp.Or(s.account.pace(f.ctx, n), f.ctx.Err()); ended != nil {
			return 0, ended
		} else {
			denial = s.account.send(int64(n))
		}
		if denial != nil {
			f.cutAndRecord(denial)
			return 0, errCut
		}
		f.bytesOut.Add(int64(n))
		return n, err
	})
}

// cutAndRecord may run on a goroutine of net/http's, which Close knows nothing of.
func (f *flow) cutAndRecord(why *policy.Decision) {
	if !f.session.enter() {
		return
	}
	defer f.session.work.Done()
	if f.cut(why) {
		f.recordCut()
	}
}

func (f *flow) inbound(source io.Reader) io.Reader {
	account := f.session.account
	return readerFunc(func(p []byte) (int, error) {
		n, err := source.Read(account.portion(p))
		if ended := cmp.Or(account.pace(f.ctx, n), f.ctx.Err()); ended != nil && n > 0 {
			return 0, ended
		}
		f.bytesIn.Add(int64(n))
		return n, err
	})
}

const smallBuffer, largeBuffer = 16 << 10, 256 << 10

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
)

// pump writes each piece as soon as it is read. Only a stream that comes in
// large pieces gets a large one.
func pump(to io.Writer, from io.Reader) error {
	small := smallBuffers.Get().(*[smallBuffer]byte)
	defer smallBuffers.Put(small)
	buffer := small[:]
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if n > smallBuffer/2 && len(buffer) == smallBuffer {
			large := largeBuffers.Get().(*[largeBuffer]byte)
			defer largeBuffers.Put(large)
			buffer = large[:]
		}
	}
}
