package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Recording returns the function that writes a terminal's recording as asciicast v2.
func (s *Service) Recording(ctx context.Context, caller *tenants.Caller, ref sessions.ProcessRef) (write func(io.Writer) error, err error) {
	if err := s.requireScope(ctx, caller, ref.SessionID, ""); err != nil {
		return nil, err
	}
	var start *evidence.Draft
	var size sdk.TTYSize
	var resizes []castEvent
	err = s.eachOfProcess(ctx, caller, ref, []string{sdk.RecordCommandStart, sdk.RecordCommandResize}, func(found evidence.Draft, tty *sdk.TTYSize) error {
		if tty != nil && found.Type == sdk.RecordCommandStart {
			start, size = &found, *tty
		} else if tty != nil && start != nil {
			resizes = append(resizes, castEvent{found.Time.Sub(start.Time).Seconds(), "r", fmt.Sprintf("%dx%d", tty.Cols, tty.Rows)})
		}
		return nil
	})
	if start == nil || err != nil {
		return nil, cmp.Or(err, error(problem.New(sdk.CodeNotFound, "no such terminal, or its recording was erased")))
	}
	return func(w io.Writer) error {
		cast := &cast{encoder: json.NewEncoder(w), resizes: resizes}
		if err := cast.encoder.Encode(map[string]any{
			"version": 2, "width": size.Cols, "height": size.Rows, "timestamp": start.Time.Unix(), "env": map[string]string{"TERM": "xterm-256color"},
		}); err != nil {
			return err
		}
		err := s.eachOfProcess(ctx, caller, ref, []string{wire.RecordTerminal}, func(found evidence.Draft, _ *sdk.TTYSize) error {
			content, err := s.log.OpenContent(ctx, caller.TenantID, found)
			if err != nil {
				return err
			}
			defer content.Close()
			return cast.copy(content)
		})
		return cmp.Or(err, cast.resizeUntil(math.Inf(1)))
	}, s.log.Record(ctx, caller.TenantID, caller.Deed("evidence.read", map[string]string{"session_id": ref.SessionID, "recording": ref.ProcessID}))
}

func (s *Service) eachOfProcess(ctx context.Context, caller *tenants.Caller, ref sessions.ProcessRef, types []string, visit func(evidence.Draft, *sdk.TTYSize) error) error {
	for found, err := range s.log.All(ctx, caller.TenantID, sdk.RecordFilter{SessionID: ref.SessionID, Types: types}) {
		var detail sdk.CommandControl
		if err == nil && json.Unmarshal(found.Detail, &detail) == nil && detail.ProcessID == ref.ProcessID {
			err = visit(found, detail.TTY)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type castEvent struct {
	seconds    float64
	kind, data string
}

// cast merges the worker's output with the control plane's resizes.
type cast struct {
	encoder *json.Encoder
	resizes []castEvent
	// last keeps the time from going back, as the two have different clocks.
	last float64
}

func (c *cast) write(event castEvent) error {
	c.last = max(c.last, event.seconds)
	return c.encoder.Encode([]any{c.last, event.kind, event.data})
}

func (c *cast) resizeUntil(seconds float64) (err error) {
	for ; err == nil && len(c.resizes) > 0 && c.resizes[0].seconds <= seconds; c.resizes = c.resizes[1:] {
		err = c.write(c.resizes[0])
	}
	return err
}

func (c *cast) copy(events io.Reader) error {
	for decoder := json.NewDecoder(events); ; {
		var event castEvent
		if err := decoder.Decode(&[]any{&event.seconds, &event.kind, &event.data}); errors.Is(err, io.EOF) {
			return nil
		} else if err := cmp.Or(err, c.resizeUntil(event.seconds), c.write(event)); err != nil {
			return err
		}
	}
}
