package workers

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway"
	"github.com/bulkhead-sandbox/bulkhead/workers/spool"
	"github.com/bulkhead-sandbox/bulkhead/workers/trace"
)

const (
	// shipDelay lets records gather into one report.
	shipDelay = 100 * time.Millisecond
	// A session's terminals are recorded at this rate in bytes, past a first allowance and up to a total.
	terminalRate      = 64 << 10
	terminalAllowance = 32 << 20
	terminalTotal     = 256 << 20
)

// journal takes a session's records, and ships them to the server in order.
type journal struct {
	session   *session
	spool     *spool.Spool
	terminals *rate.Limiter
	recorded  atomic.Int64
	due       atomic.Bool

	shipping sync.Mutex
	finished bool
}

func (s *session) openJournal() (*journal, error) {
	opened, err := spool.Open(filepath.Join(s.dir(), "spool"))
	if err != nil {
		return nil, err
	}
	return &journal{session: s, spool: opened, terminals: rate.NewLimiter(terminalRate, terminalAllowance)}, nil
}

// observe records what the kernel or the guest said.
func (j *journal) observe(record wire.Record) {
	if size := len(record.Content); record.Type == wire.RecordTerminal &&
		(!j.terminals.AllowN(time.Now(), size) || j.recorded.Add(int64(size)) > terminalTotal) {
		j.spool.Lose(record.Source)
	} else {
		j.spool.Observe(record)
	}
	j.shipSoon(shipDelay)
}

// decide records what the gateway is about to do, or has done.
func (j *journal) decide(event gateway.Event, durable bool) error {
	outcome := wire.Denied
	switch {
	case event.Type == gateway.EventResult && event.Error != "", event.Call != nil && event.Call.Error != "":
		outcome = wire.Failed
	case event.Type == gateway.EventResult || event.Type == gateway.EventLookup || event.Call != nil:
		outcome = wire.Succeeded
	case event.Decision.Effect == policy.Allow || event.Released:
		outcome = wire.Allowed
	}
	defer j.shipSoon(shipDelay)
	decisions.WithLabelValues(event.Type, outcome).Inc()
	record := wire.NewRecord(event.Type, wire.SourceGateway, outcome, event)
	record.Destination, record.Policy = text.Visible(event.Request.Host), event.Decision.Layer
	secrets := strings.Split(strings.Trim(event.Decoy+","+event.Secret, ","), ",")
	// A record can be found by one secret, so each further one gets its own.
	for _, name := range secrets[1:] {
		more := wire.NewRecord(wire.RecordSecret, wire.SourceGateway, outcome, gateway.Event{ID: event.ID})
		more.Destination, more.Secret = record.Destination, name
		if err := j.spool.Decide(more, false); err != nil {
			return err
		}
	}
	record.Secret = secrets[0]
	return j.spool.Decide(record, durable)
}

func (j *journal) shipSoon(delay time.Duration) {
	if j.due.CompareAndSwap(false, true) {
		time.AfterFunc(delay, func() {
			j.due.Store(false)
			if j.ship(wire.Report{}) != nil {
				j.shipSoon(time.Second)
			}
		})
	}
}

// ship sends all that waits, and with the last of it, closing.
func (j *journal) ship(closing wire.Report) error {
	j.shipping.Lock()
	defer j.shipping.Unlock()
	// A flood could always have more, so this ends after what a full spool holds.
	for segments := spool.Budget>>20 + 2; !j.finished; segments-- {
		batch, err := j.spool.Next()
		if err != nil {
			return err
		}
		report, last := wire.Report{}, !batch.More || (segments <= 0 && !closing.Last)
		if last {
			report = closing
		}
		if report.Records = batch.Records; report.Records != nil || report.Result != nil || report.Last {
			if err := j.session.report(report); err != nil {
				return err
			}
		}
		j.spool.Taken(batch)
		if j.finished = report.Last; last {
			break
		}
	}
	return nil
}

// finish returns once the server has everything, and has been told so.
func (j *journal) finish() {
	for {
		err := j.ship(wire.Report{Last: true})
		// Without the files there is nothing to wait for. The server records the gap.
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			break
		}
		time.Sleep(time.Second)
	}
	j.shipping.Lock()
	defer j.shipping.Unlock()
	j.finished = true
	j.spool.Close()
}

func (s *session) report(report wire.Report) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	report.Seen = s.observe()
	return s.worker.lanes[tunnel.Data].call(ctx, "/reports", report, nil)
}

// reportResult sends what the kernel saw of a command ahead of its result.
func (s *session) reportResult(result wire.Result) error {
	if s.journal == nil {
		return s.report(wire.Report{Result: &result})
	}
	s.trace.Drain()
	return s.journal.ship(wire.Report{Result: &result})
}

// openEvidence readies the spool, without which nothing may run.
func (s *session) openEvidence() (err error) {
	if s.journal, err = s.openJournal(); err != nil {
		return err
	}
	if s.adopted {
		s.journal.observe(wire.NewGap(wire.SourceKernel, 0, wire.Gap{Cause: wire.GapWorkerAway, What: "what ran while the worker was restarting"}))
	}
	return nil
}

// listen readies the sink for the trace of a sandbox that is to be booted or adopted.
func (s *session) listen() (err error) {
	s.trace, err = trace.Listen(trace.Config{
		Socket: s.worker.runtime.TraceSocket(s.sandboxID()), Root: s.spec.Root, Record: s.journal.observe, Ended: s.traceEnded,
	})
	return err
}

// traceEnded ends a sandbox that goes on without its trace. Mostly it has just died.
func (s *session) traceEnded() {
	select {
	case <-s.ctx.Done():
	case <-time.After(10 * time.Second):
		s.journal.observe(wire.NewGap(wire.SourceKernel, 0, wire.Gap{Cause: wire.GapTraceEnded, What: "all that the kernel saw in the last seconds"}))
		s.stop(wire.End{Reason: wire.EndCrashed, Detail: "the sandbox's kernel trace stopped"})
	}
}
