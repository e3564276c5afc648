package gateway

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// requestBody is what has been read of a body for a rule's sake.
type requestBody struct {
	// raw is sent as it came, before the rest.
	raw []byte
	// held and waiting are its shares of the session's memory, for rules and for approvals.
	held, waiting int64
}

// readBody reads the body if a rule will look at it, and it has not been read.
func (x *exchange) readBody(rules *Rules) *policy.Decision {
	if x.request.Body != nil || !policy.NeedsBody(rules.Stack, x.request) {
		return nil
	}
	encoding := strings.ToLower(strings.Join(x.header["Content-Encoding"], ","))
	size, decodedSize := x.length, x.length
	if size < 0 || size > policy.MaxBody {
		size, decodedSize = policy.MaxBody+1, policy.MaxBody+1
	} else if encoding != "" {
		decodedSize = policy.MaxBody + 1
	}
	ctx, cancel := context.WithTimeout(x.ctx, bodyTimeout)
	defer cancel()
	if x.session.bodies.Acquire(ctx, size+decodedSize) != nil {
		return deny(CodeGatewayLimit, "the sandbox has too many bodies in flight that a rule must read")
	}
	x.body.held = size + decodedSize
	stop := context.AfterFunc(ctx, func() { _ = x.client.Close() })
	raw, err := io.ReadAll(io.LimitReader(x.client, size))
	if stop(); err != nil {
		return deny(policy.CodeUnreadableBody, "a rule must read the body, which did not arrive whole: %v", withoutAddresses(err))
	}
	x.body.raw = raw

	x.session.parsing.Lock()
	defer x.session.parsing.Unlock()
	decoded, err := decode(encoding, raw)
	if err != nil {
		x.request.Body = &policy.Body{Error: err.Error()}
	} else {
		body := policy.ReadBody(strings.Join(x.header["Content-Type"], ", "), decoded)
		// The parsed form is many times larger, so it is made again for each decision.
		x.request.Body = &policy.Body{JSON: body.JSON, Error: body.Error}
	}
	kept := min(int64(len(raw)+len(x.request.Body.JSON)), x.body.held)
	x.session.bodies.Release(x.body.held - kept)
	x.body.held = kept
	return x.findDecoy(rules.Decoys, nil, decoded)
}

func (x *exchange) freeBody() {
	x.session.bodies.Release(x.body.held)
	x.session.heldBodies.Release(x.body.waiting)
}

var errBodyTooLarge = errors.New("it is larger than 1 MiB")

// decode returns as much as it could, even with an error.
func decode(encoding string, raw []byte) (decoded []byte, err error) {
	if len(raw) > policy.MaxBody {
		return raw, errBodyTooLarge
	} else if encoding == "" || encoding == "identity" || len(raw) == 0 {
		return raw, nil
	}
	source := bytes.NewReader(raw)
	var reader io.Reader
	switch encoding {
	case "gzip", "x-gzip":
		var member *gzip.Reader
		if member, err = gzip.NewReader(source); err == nil {
			member.Multistream(false) // servers differ on a second member
		}
		reader = member
	case "deflate":
		reader, err = zlib.NewReader(source)
	default:
		return raw, fmt.Errorf("its encoding is %.40q, not gzip or deflate", encoding)
	}
	if err == nil {
		decoded, err = io.ReadAll(io.LimitReader(reader, policy.MaxBody+1))
	}
	if len(decoded) > policy.MaxBody {
		return decoded, errBodyTooLarge
	} else if err != nil || source.Len() > 0 {
		return decoded, fmt.Errorf("it is not one whole %s stream", encoding)
	}
	return decoded, nil
}
