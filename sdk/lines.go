package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// HeartbeatInterval is the longest that the server leaves a stream silent.
const HeartbeatInterval = 5 * time.Second

// ErrStreamBroken means that a stream stopped without its last event. The
// command may well be running still.
var ErrStreamBroken = errors.New("the stream broke")

// lines reads a stream of JSON values, and notices when it has gone silent.
type lines struct {
	body    io.ReadCloser
	decoder *json.Decoder
	caller  context.Context
	cancel  context.CancelFunc
}

func (c *Client) openLines(ctx context.Context, r request) (*lines, error) {
	return persist(ctx, c, r, c.openLinesOnce)
}

func (c *Client) openLinesOnce(ctx context.Context, r request) (*lines, error) {
	streaming, cancel := context.WithCancel(ctx)
	body, err := c.openOnce(streaming, r)
	if err != nil {
		cancel()
		return nil, err
	}
	return &lines{body: body, decoder: json.NewDecoder(body), caller: ctx, cancel: cancel}, nil
}

func (l *lines) next(into any) error {
	defer time.AfterFunc(6*HeartbeatInterval, l.cancel).Stop()
	err := l.decoder.Decode(into)
	if err == nil {
		return nil
	}
	if l.caller.Err() != nil {
		return l.caller.Err()
	}
	// Not wrapped: an early end must never match io.EOF.
	return fmt.Errorf("%w: %s", ErrStreamBroken, err.Error())
}

func (l *lines) close() error {
	defer l.cancel()
	return l.body.Close()
}
