package sdk

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"time"
)

const attempts = 3

// lostReply means that no whole reply came, so the call may or may not have taken effect.
type lostReply struct{ error }

func (l lostReply) Unwrap() error { return l.error }

// attempt sends a request once, and reads as much of the reply as must arrive for it to count.
type attempt[Reply any] func(context.Context, request) (Reply, error)

// persist is retry, and again after each approval that OnHold has it wait for.
func persist[Reply any](ctx context.Context, c *Client, r request, once attempt[Reply]) (Reply, error) {
	for {
		if r.idempotent {
			r.key = cmp.Or(c.idempotencyKey, rand.Text())
		}
		reply, err := retry(ctx, r, once)
		if !HasCode(err, CodeApprovalRequired) || c.OnHold == nil {
			return reply, err
		}
		if _, streamed := r.body.(io.Reader); streamed {
			if rewound, ok := r.body.(io.Seeker); !ok {
				return reply, err
			} else if _, err := rewound.Seek(0, io.SeekStart); err != nil {
				return reply, err
			}
		}
		if err := c.awaitHold(ctx, err); err != nil {
			return reply, err
		}
	}
}

// retry tries a call that is safe to repeat twice more, under one key, if its reply is lost.
func retry[Reply any](ctx context.Context, r request, once attempt[Reply]) (Reply, error) {
	safe := r.idempotent || r.repeatable || r.method == http.MethodGet
	for made := 1; ; made++ {
		reply, err := once(ctx, r)
		_, lost := errors.AsType[lostReply](err)
		if !lost || !safe || made == attempts || ctx.Err() != nil {
			return reply, err
		}
		if !sleep(ctx, time.Duration(made)*100*time.Millisecond) {
			return reply, errors.Join(err, ctx.Err())
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
