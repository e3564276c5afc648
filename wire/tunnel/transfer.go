package tunnel

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Transfer moves bulk data beside the tunnels, which it would only slow. A reply that is cut short is a read error.
func (d Dialer) Transfer(ctx context.Context, method, url string, content io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, content)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+d.Secret)
	reply, err := d.client().Do(request)
	if err != nil {
		return nil, err
	} else if reply.StatusCode != http.StatusOK {
		return nil, cmp.Or(refusal(reply), reply.Body.Close())
	}
	size, _ := strconv.ParseInt(reply.Header.Get(wire.SizeHeader), 10, 64)
	return &whole{reply.Body, reply, size}, nil
}

type whole struct {
	io.ReadCloser
	reply   *http.Response
	missing int64
}

func (w *whole) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if w.missing -= int64(n); err != io.EOF { // any other is a failure already
		return n, err
	} else if cause := w.reply.Trailer.Get(wire.CorruptTrailer); cause != "" {
		return n, wire.Errorf(wire.CodeCorrupt, "%s", cause)
	} else if w.missing > 0 {
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}
