package sessions

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const pieceSize = 256 << 10

// passDownload lets out only the bytes that were approved. The workload can change a file at any
// moment, so it is read twice: for its digests, and then piece by piece against those. Nothing is stored.
func (s *Service) passDownload(ctx context.Context, caller *tenants.Caller, call fileCall) (io.ReadCloser, error) {
	step := tenants.Step{Act: policy.Act{Kind: policy.StepDownload}}
	gated, err := store.View(ctx, s.DB, call.scope(), func(tx *store.Tx) (bool, error) { return call.isGated(tx, &step) })
	if err != nil {
		return nil, err
	}
	body, err := call.read(ctx)
	if err != nil || !gated {
		return body, err
	}
	defer body.Close()
	checked, whole := &checkedReader{}, sha256.New()
	for piece := new(bytes.Buffer); ; piece.Reset() {
		size, err := piece.ReadFrom(io.LimitReader(body, pieceSize))
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), error(problem.New(sdk.CodeSandboxError, "the file's transfer broke off: %v", err)))
		} else if checked.sums == nil {
			step.Body = bytes.Clone(piece.Bytes()[:min(size, approvals.ShownBody+1)])
		}
		whole.Write(piece.Bytes())
		checked.sums, step.Action.BodyBytes = append(checked.sums, sha256.Sum256(piece.Bytes())), step.Action.BodyBytes+size
		if size < pieceSize {
			break
		}
	}
	what := "take out " + map[bool]string{false: "the file ", true: "the directory "}[call.detail.Archive] + strings.ToValidUTF8(call.detail.Path, "\ufffd")
	step.Action.Summary, step.Action.Scope, step.Action.BodyDigest = what, what+", whatever it then holds", evidence.Digest(whole.Sum(nil))
	if err := s.DB.Update(ctx, call.scope(), func(tx *store.Tx) error { return s.pass(tx, caller, call.session, step) }); err != nil {
		return nil, err
	} else if checked.ReadCloser, err = call.read(ctx); err != nil {
		return nil, err
	}
	return checked, nil
}

// checkedReader gives out no byte of a piece before all of it has matched.
type checkedReader struct {
	io.ReadCloser
	sums  [][sha256.Size]byte
	piece bytes.Buffer
	err   error
}

func (r *checkedReader) Read(p []byte) (int, error) {
	for r.piece.Len() == 0 && r.err == nil {
		if len(r.sums) == 0 {
			return 0, io.EOF
		}
		if _, r.err = r.piece.ReadFrom(io.LimitReader(r.ReadCloser, pieceSize)); r.err == nil && sha256.Sum256(r.piece.Bytes()) != r.sums[0] {
			r.err = problem.New(sdk.CodeConflict, "the file has changed since it was approved")
		}
		r.sums = r.sums[1:]
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.piece.Read(p)
}
