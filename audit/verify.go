package audit

import (
	"cmp"
	"context"
	"io"
	"os"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Verify checks a fresh export here. That finds damage, and changes made in the database,
// but only a check elsewhere says anything about this server.
func (s *Service) Verify(ctx context.Context, caller *tenants.Caller, scope sdk.ExportScope) (report *proof.Report, _ error) {
	keys, errKeys := s.ListKeys(ctx, caller, store.Paging{Limit: 1})
	if err := cmp.Or(errKeys, os.MkdirAll(s.log.Dir, 0o700)); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(s.log.Dir, "verify-")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	failed := os.Remove(file.Name())
	err = s.Export(ctx, caller, scope, func(write func(io.Writer) error) {
		errWrite := write(file)
		size, errSize := file.Seek(0, io.SeekCurrent)
		if failed = cmp.Or(failed, errWrite, errSize); failed == nil {
			if report, failed = proof.Verify(io.NewSectionReader(file, 0, size), keys.Items[0].Verifier, nil); failed != nil {
				failed = problem.New(sdk.CodeConflict, "the evidence does NOT verify: %v", failed)
			}
		}
	})
	return report, cmp.Or(err, failed)
}
