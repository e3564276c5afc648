package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

// A request that we and net/http both accept must end at the same byte for both, or one could hide another.
func FuzzHead(f *testing.F) {
	for _, headers := range []string{
		"", "Content-Length: 2\r\n", "Transfer-Encoding: chunked\r\n", "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n",
		"Content-Length: +2\r\n", "Content-Length : 2\r\n", "A: b\r\n c\r\n", "A: b\nContent-Length: 2\r\n", "Transfer-Encoding: chun\u212Aed\r\n",
	} {
		f.Add([]byte("POST /a?b HTTP/1.1\r\nHost: a.test\r\n" + headers + "\r\n0\r\n\r\n"))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		ours, theirs := bufio.NewReader(bytes.NewReader(sent)), bufio.NewReader(bytes.NewReader(sent))
		head, err := readHead(ours)
		request, errTheirs := http.ReadRequest(theirs)
		if err != nil || errTheirs != nil {
			return
		}
		require.Equal(t, []any{request.Method, request.RequestURI, request.ContentLength}, []any{head.Method, head.Target, head.Length})
		ourRest, _ := io.ReadAll(ours)
		theirRest, _ := io.ReadAll(theirs)
		require.Equal(t, theirRest, ourRest)
	})
}
