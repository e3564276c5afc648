package wire

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// hungUp is a connection whose peer has answered and gone. The failure of a write is noticed first.
type hungUp struct {
	net.Conn
	written chan struct{}
	answer  io.Reader
}

func (c hungUp) Write([]byte) (int, error) {
	close(c.written)
	return 0, io.ErrClosedPipe
}

func (c hungUp) Read(p []byte) (int, error) {
	<-c.written
	time.Sleep(10 * time.Millisecond)
	return c.answer.Read(p)
}

func (hungUp) Close() error { return nil }

func TestARefusedUploadReportsItsRefusal(t *testing.T) {
	client := NewClient(func(context.Context) (net.Conn, error) {
		answer := "HTTP/1.1 422 Refused\r\nConnection: close\r\n\r\n" + `{"code":"` + CodeDiskFull + `"}`
		return hungUp{written: make(chan struct{}), answer: bytes.NewBufferString(answer)}, nil
	})
	err := client.Call(t.Context(), http.MethodPut, "/", bytes.NewReader(make([]byte, 1<<20)), nil)
	assert.True(t, HasCode(err, CodeDiskFull), err)
}
