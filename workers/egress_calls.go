package workers

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway"
)

type credential struct {
	value   wire.Credential
	expires time.Time
}

// share makes one call for all the requests that need it, and sees it through even
// if they leave. So a sandbox cannot multiply the work of the server, which all share.
func (e *egress) share(ctx context.Context, key string, call func(context.Context) error) error {
	var result singleflight.Result
	select {
	case result = <-e.calls.DoChan(key, func() (any, error) { return nil, call(e.session.ctx) }):
	case <-ctx.Done():
		result.Err = ctx.Err()
	}
	return result.Err
}

// credential gives only the value that goes with the rules in force, which have
// judged the request, so one value never goes to another's hosts. Values stay in memory.
func (e *egress) credential(ctx context.Context, name string) (wire.Credential, error) {
	for {
		var known credential
		request := wire.CredentialRequest{Ref: e.session.ref, Name: name}
		err := e.await(ctx, func() bool {
			known, request.Revision = e.credentials[name], e.inForce
			return e.inForce >= e.wanted
		})
		if err != nil || time.Now().Before(known.expires) {
			return known.value, err
		}
		if err := e.share(ctx, "secret "+name, func(ctx context.Context) error { return e.fetchCredential(ctx, request) }); err != nil {
			return wire.Credential{}, err
		}
	}
}

func (e *egress) fetchCredential(ctx context.Context, request wire.CredentialRequest) error {
	var given wire.Credential
	asked := time.Now()
	err := e.call(ctx, "/credential", request, &given)
	if wire.HasCode(err, wire.CodeStaleRules) {
		e.want(request.Revision + 1)
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil && e.inForce == request.Revision {
		e.credentials[request.Name] = credential{given, asked.Add(given.Lifetime)}
	}
	return err
}

func (e *egress) mark(ctx context.Context, marks []string) error {
	for {
		e.mu.Lock()
		missing := slices.DeleteFunc(slices.Clone(marks), func(mark string) bool { return slices.Contains(e.marked, mark) })
		e.mu.Unlock()
		if len(missing) == 0 {
			return nil
		}
		// The call in flight may be for other marks, so this looks again.
		if err := e.share(ctx, "marks", func(ctx context.Context) error {
			err := e.call(ctx, "/marks", wire.MarkRequest{Ref: e.session.ref, Marks: missing}, nil)
			if err == nil {
				e.mu.Lock()
				defer e.mu.Unlock()
				e.marked = append(e.marked, missing...)
			}
			return err
		}); err != nil {
			return err
		}
	}
}

func (e *egress) authority(ctx context.Context) (certDER, keyDER []byte, err error) {
	var issued wire.Authority
	err = e.call(ctx, "/authority", e.session.ref, &issued)
	return issued.Certificate, issued.Key, err
}

func (e *egress) record(event gateway.Event, durable bool) error {
	e.used.Store(true)
	e.session.refusals.see(event)
	return e.session.journal.decide(event, durable)
}
