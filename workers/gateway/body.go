package gateway

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// requestBody is what has been read of a body for a rule's sake.
type requestBody struct {
	// raw is sent as it came, before the rest.
	raw []byte
	// held and waiting are its shares of the session's memory: of pool for rules, and for approvals.
	held, waiting int64
	pool          *semaphore.Weighted
}

// readBody reads the body if a rule will look at it, and it has not been read.
func (x *exchange) readBody(rules *Rules) *policy.Decision {
	if x.request.Body != nil {
		return nil
	}
	reading := policy.ReadingOf(rules.Stack, x.request)
	if reading == 0 {
		return nil
	}
	encoding, most := strings.ToLower(strings.Join(x.header["Content-Encoding"], ",")), reading.Limit()
	size, decodedSize := x.length, x.length
	if size < 0 || size > most {
		size, decodedSize = most+1, most+1
	} else if encoding != "" {
		decodedSize = most + 1
	}
	ctx, cancel := context.WithTimeout(x.ctx, bodyTimeout)
	defer cancel()
	pool := map[bool]*semaphore.Weighted{false: x.session.bodies, true: x.session.calls}[reading&policy.AsCall != 0]
	if pool.Acquire(ctx, size+decodedSize) != nil {
		return deny(CodeGatewayLimit, "the sandbox has too many bodies in flight that a rule must read")
	}
	x.body.pool, x.body.held = pool, size+decodedSize
	defer context.AfterFunc(ctx, func() { _ = x.client.Close() })()
	if reading&policy.AsPush != 0 {
		x.request.Body = x.readPush()
		x.keepOnly(2 * len(x.body.raw))
		return x.findDecoy(rules.Decoys, nil, x.body.raw)
	}
	raw := bytes.NewBuffer(make([]byte, 0, min(max(x.length, 0), size)+bytes.MinRead))
	if _, err := raw.ReadFrom(io.LimitReader(x.client, size)); err != nil {
		return deny(policy.CodeUnreadableBody, "a rule must read the body, which did not arrive whole: %v", addrguard.WithoutAddresses(err))
	}
	x.body.raw = raw.Bytes()

	x.session.parsing.Lock()
	defer x.session.parsing.Unlock()
	decoded, err := decode(encoding, x.body.raw, most)
	if err != nil {
		x.request.Body = &policy.Body{Error: err.Error()}
	} else {
		body := reading.Read(x.request, decoded)
		// The parsed form is many times larger, so it is made again for each decision.
		x.request.Body = &policy.Body{JSON: body.JSON, Call: body.Call, Error: body.Error}
	}
	x.keepOnly(len(x.body.raw) + len(x.request.Body.JSON))
	return x.findDecoy(rules.Decoys, nil, decoded)
}

func (x *exchange) keepOnly(size int) {
	if kept := min(int64(size), x.body.held); kept < x.body.held {
		x.body.pool.Release(x.body.held - kept)
		x.body.held = kept
	}
}

func (x *exchange) freeBody() {
	x.keepOnly(0)
	x.session.heldBodies.Release(x.body.waiting)
}

// decode returns as much as it could, even with an error.
func decode(encoding string, raw []byte, most int64) (decoded []byte, err error) {
	tooLarge := fmt.Errorf("it is larger than %d MiB", most>>20)
	if int64(len(raw)) > most {
		return raw, tooLarge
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
		decoded, err = io.ReadAll(io.LimitReader(reader, most+1))
	}
	if int64(len(decoded)) > most {
		return decoded, tooLarge
	} else if err != nil || source.Len() > 0 {
		return decoded, fmt.Errorf("it is not one whole %s stream", encoding)
	}
	return decoded, nil
}
