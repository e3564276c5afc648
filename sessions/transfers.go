package sessions

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Download streams a file or a directory. A broken transfer is a read error.
func (s *Service) Download(ctx context.Context, caller *tenants.Caller, ref FileRef, content Content) (io.ReadCloser, error) {
	call, err := s.prepareFileCall(ctx, caller, ref, http.MethodGet, string(content), nil)
	if err != nil {
		return nil, err
	}
	body, err := s.passDownload(ctx, caller, call)
	if err != nil {
		return nil, err
	}
	return call.newTransfer(caller, sdk.RecordFileTransfer, sdk.Transfer{FileCall: call.detail, Direction: sdk.DirectionOut}).watch(ctx, countedReader{body, call.sandbox}), nil
}

func (c fileCall) read(ctx context.Context) (io.ReadCloser, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	silence := time.AfterFunc(callTimeout, func() { giveUp(unanswered()) })
	defer silence.Stop()
	body, err := c.worker.Open(ctx, http.MethodGet, c.target, nil)
	if err != nil {
		defer giveUp(nil)
		return nil, c.explain(ctx, err)
	}
	// A sparse file, or a hostile agent, could otherwise fill the client's disk.
	return http.MaxBytesReader(nil, impatientReader{body, c.sandbox, ctx, giveUp, silence}, c.Limits.DiskMiB<<20+templateAllowance), nil
}

// impatientReader fails a read that the sandbox leaves unanswered. The time between reads is the client's.
type impatientReader struct {
	body    io.ReadCloser
	box     *sandbox
	ctx     context.Context
	giveUp  context.CancelCauseFunc
	silence *time.Timer
}

func (r impatientReader) Read(p []byte) (int, error) {
	r.silence.Reset(callTimeout)
	defer r.silence.Stop()
	n, err := r.body.Read(p)
	if err == nil || err == io.EOF { // a wrapped EOF is a break
		return n, err
	}
	return n, r.box.explain(r.ctx, wire.ErrCutShort)
}

func (r impatientReader) Close() error {
	defer r.giveUp(nil)
	return r.body.Close()
}

// templateAllowance is how far a download may exceed the disk limit, since the
// template's own files do not count against that.
const templateAllowance = 2 << 30

// Upload is the data for a path.
type Upload struct {
	Content Content
	Body    io.Reader
	// Size is negative if it is not known beforehand.
	Size int64
	// Mode is a file's permissions in octal, or empty.
	Mode string
	// Metadata is a file's, each as name=value.
	Metadata []string
}

// Upload writes a file or unpacks an archive. It may be as large as the session's disk.
func (s *Service) Upload(ctx context.Context, caller *tenants.Caller, ref FileRef, upload Upload) (_ *sdk.FileInfo, err error) {
	if err := checkText("metadata", strings.Join(upload.Metadata, ""), wire.MaxMetadata); err != nil {
		return nil, err
	}
	call, err := s.prepareFileCall(ctx, caller, ref, http.MethodPut, string(upload.Content), url.Values{"mode": {upload.Mode}, "metadata": upload.Metadata})
	if err != nil {
		return nil, err
	}
	limit := call.Limits.DiskMiB << 20
	tooLarge := problem.New(sdk.CodeTooLarge, "the upload is over the limit of %d bytes, the session's disk_mib", limit)
	if upload.Size > limit {
		return nil, tooLarge
	}
	written := call.newTransfer(caller, sdk.RecordFileTransfer, sdk.Transfer{FileCall: call.detail, Direction: sdk.DirectionIn})
	defer func() { written.finish(ctx, err) }()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	silence := time.AfterFunc(callTimeout, func() { giveUp(unanswered()) })
	defer silence.Stop()
	body := &watchedReader{Reader: io.TeeReader(http.MaxBytesReader(nil, io.NopCloser(stream.Filling{Reader: upload.Body}), limit), written), silence: silence}
	var info wire.FileInfo
	err = call.worker.Ask(ctx, http.MethodPut, call.target, body, &info, wire.MaxAnswer)
	if failed := body.failure.Load(); failed != nil {
		if _, over := errors.AsType[*http.MaxBytesError](*failed); over {
			return nil, tooLarge
		}
		return nil, cmp.Or(context.Cause(ctx), error(problem.Invalid("body", "the upload broke off: %v", *failed)))
	}
	return (*sdk.FileInfo)(&info), call.explain(ctx, err)
}

// watchedReader tells a failure of the client's body from one of the worker's link.
type watchedReader struct {
	io.Reader
	failure atomic.Pointer[error]
	// silence, if there is one, runs while it is the sandbox's turn to take more or to answer.
	silence *time.Timer
}

func (r *watchedReader) Read(p []byte) (int, error) {
	if r.silence != nil && r.silence.Stop() {
		defer r.silence.Reset(callTimeout)
	}
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failure.Store(&err)
	}
	return n, err
}

// transfer watches bytes that cross into or out of a sandbox.
type transfer struct {
	*evidence.Meter
	box    *sandbox
	actor  *sdk.Actor
	kind   string
	detail sdk.Transfer
}

func (b *sandbox) newTransfer(caller *tenants.Caller, kind string, detail sdk.Transfer) *transfer {
	var keep int64
	if detail.Direction == sdk.DirectionIn {
		keep = keptInput
	}
	return &transfer{evidence.NewMeter(keep), b, caller.Actor(), kind, detail}
}

// finish records what crossed. The decision was recorded before, and this cannot be undone.
func (t *transfer) finish(ctx context.Context, failure error) {
	ctx, s := context.WithoutCancel(ctx), t.box.service
	crossed, kept := t.Result()
	outcome := sdk.OutcomeSucceeded
	if t.detail.Digest, t.detail.Size = crossed.Digest, crossed.Size; failure != nil {
		outcome, t.detail.Error = sdk.OutcomeFailed, text.Clip(failure.Error(), 500)
	}
	draft := t.box.draft(t.kind, outcome, t.detail)
	draft.Actor = t.actor
	content, err := s.Evidence.Stage(ctx, t.box.TenantID, kept)
	defer s.Evidence.Discard(ctx, t.box.TenantID, content)
	if err != nil || s.DB.Update(ctx, t.box.scope(), func(tx *store.Tx) error { return s.appendWith(tx, t.box.session, draft, content) }) != nil {
		s.Evidence.Later(t.box.TenantID, draft)
	}
}

// download records its transfer at the end, or when it is closed before that.
type download struct {
	io.ReadCloser
	transfer *transfer
	finish   func(error)
}

func (t *transfer) watch(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	var once sync.Once
	return download{body, t, func(failure error) { once.Do(func() { t.finish(ctx, failure) }) }}
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	_, _ = d.transfer.Write(p[:n])
	if err == io.EOF { // a wrapped EOF is a break
		d.finish(nil)
	} else if err != nil {
		d.finish(err)
	}
	return n, err
}

func (d download) Close() error {
	d.finish(errors.New("the reader left before the end"))
	return d.ReadCloser.Close()
}
