package http1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// smallWrite is the most that is copied to save a system call.
const smallWrite = 32 << 10

// reply is the state of an Exchange's answer.
type reply struct {
	// starting keeps a 100 from following, or splitting, the final status.
	starting  sync.Mutex
	expecting bool
	// pending goes out with the next write.
	pending                           bytes.Buffer
	bodiless, chunked, last, finished bool
	switched                          atomic.Bool
}

func (x *Exchange) sendContinue() {
	x.starting.Lock()
	defer x.starting.Unlock()
	if x.expecting {
		x.expecting = false
		_, _ = io.WriteString(x.conn, "HTTP/1.1 100 Continue\r\n\r\n") // the read that follows fails too
	}
}

// Start begins the reply. Without a Content-Length it is a stream, whose head is
// sent at once; otherwise the head goes with the first of the body.
func (x *Exchange) Start(status int, header http.Header) error {
	x.starting.Lock()
	x.expecting = false
	x.starting.Unlock()
	x.bodiless = x.Method == http.MethodHead || status == http.StatusNoContent || status == http.StatusNotModified
	stream := !x.bodiless && header["Content-Length"] == nil
	if x.chunked = stream && !x.Old; x.chunked {
		header.Set("Transfer-Encoding", "chunked")
	}
	if x.last = x.last || !x.consumed.Load(); x.last {
		header.Set("Connection", "close")
	}
	x.addHead(status, header)
	if stream {
		return x.flush()
	}
	return nil
}

func (x *Exchange) addHead(status int, header http.Header) {
	fmt.Fprintf(&x.pending, "HTTP/1.1 %03d %s\r\n", status, http.StatusText(status))
	x.addFields(header)
}

func (x *Exchange) addFields(fields http.Header) {
	_ = fields.Write(&x.pending)
	x.pending.WriteString("\r\n")
}

func (x *Exchange) flush() error {
	_, err := x.pending.WriteTo(x.conn)
	return err
}

// Write sends part of the body at once.
func (x *Exchange) Write(p []byte) (int, error) {
	if x.bodiless || len(p) == 0 {
		return len(p), nil
	}
	if x.chunked {
		x.pending.WriteString(strconv.FormatInt(int64(len(p)), 16) + "\r\n")
	}
	if x.pending.Len() > 0 && len(p) <= smallWrite {
		x.pending.Write(p)
	} else if err := x.flush(); err != nil {
		return 0, err
	} else if n, err := x.conn.Write(p); err != nil {
		return n, err
	}
	if x.chunked {
		x.pending.WriteString("\r\n")
	}
	return len(p), x.flush()
}

// Finish ends the reply. One that is never finished is an error to the client.
func (x *Exchange) Finish(trailer http.Header) error {
	if x.chunked {
		x.pending.WriteString("0\r\n")
		x.addFields(trailer)
	}
	err := x.flush()
	x.finished = err == nil
	return err
}

// Interrupt fails the reply's writes, even one that is waiting.
func (x *Exchange) Interrupt() { _ = x.conn.SetWriteDeadline(time.Now()) }

// Switch answers a request that has no body with 101, and returns what the client
// sends from then on. Write then sends bytes as they are.
func (x *Exchange) Switch(header http.Header) (io.Reader, error) {
	x.switched.Store(true)
	x.last = true
	_ = x.conn.SetReadDeadline(time.Now())
	<-x.next // the watcher has let go of the reader
	_ = x.conn.SetReadDeadline(time.Time{})
	x.addHead(http.StatusSwitchingProtocols, header)
	return x.reader, x.flush()
}

// CloseWrite passes on the upstream's end of a switched connection.
func (x *Exchange) CloseWrite() error {
	if half, ok := x.conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
