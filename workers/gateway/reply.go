package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/http1"
)

func (x *exchange) hideIn(header http.Header) {
	for name, values := range header {
		for i := 0; i < len(values) && name != "Content-Length"; i++ {
			values[i] = x.hidden.String(values[i])
		}
	}
}

// untilEnd ends the flow with the upstream's last byte, before the client has it.
// A client's next request then never finds this one still counted, or being cut.
func (x *exchange) untilEnd(body io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		if err == io.EOF {
			_ = x.client.Close()
			x.release()
		}
		return n, err
	})
}

func (x *exchange) reply(response *http.Response, ahead *readAhead) error {
	header, body := endToEnd(response.Header), io.Reader(response.Body)
	if ahead != nil {
		body = ahead.gather(body)
	}
	body = x.untilEnd(x.inbound(body))
	encoding := strings.ToLower(header.Get("Content-Encoding"))
	whole := response.StatusCode != http.StatusPartialContent && response.ContentLength != 0 && x.request.Method != http.MethodHead
	if len(x.hidden) > 0 && whole && (encoding == "gzip" || encoding == "x-gzip") {
		body = x.hidden.Gzip(body)
		header.Del("Content-Length")
	} else {
		body = x.hidden.Reader(body)
	}
	body = x.followCall(response, body)
	if response.ContentLength == 0 && x.http2 && header["Content-Length"] == nil {
		// No body is coming. gRPC needs such a head and the stream's end in one frame.
		header["Content-Length"] = []string{}
	}
	for name := range response.Trailer {
		header.Add("Trailer", name)
	}
	stop := context.AfterFunc(x.ctx, x.client.Interrupt)
	defer stop()
	if err := x.client.Start(response.StatusCode, header); err != nil {
		return err
	}
	if err := pump(x.client, body); err != nil {
		return err
	}
	if !stop() {
		return x.ctx.Err()
	}
	x.hideIn(response.Trailer)
	return x.client.Finish(response.Trailer)
}

func (x *exchange) switchProtocols(response *http.Response) error {
	upstream, writable := response.Body.(io.ReadWriter)
	if x.request.Channel != policy.ChannelWebSocket || !writable || !upgradesToWebSocket(response.Header) {
		err := errors.New("the upstream switched to a protocol that was not asked for")
		x.failure(err).send(x.client, x.sent)
		return err
	}
	client := x.client.(*http1.Exchange)
	x.own(x.in.socket)
	fromClient, err := client.Switch(response.Header)
	if err != nil {
		return err
	}
	if err := x.splice(fromClient, client, upstream); err != nil {
		return err
	}
	return client.Finish(nil)
}
