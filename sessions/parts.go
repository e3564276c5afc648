package sessions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// partAllowance is for gVisor's own state, and the names of files.
const partAllowance = 512 << 20

// part is one stored piece of a sandbox's state. Each chunk of its blob is authenticated.
type part struct {
	Name   string `json:"name"`
	BlobID string `json:"blob_id"`
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

func (p part) staged() *evidence.Staged {
	return &evidence.Staged{BlobID: p.BlobID, Content: sdk.Content{Digest: p.Digest, Size: p.Size}}
}

func receiptLabel(ref wire.Ref) string { return "part of " + ref.Path() }

// partLimit is 0 for what the session has no such part as.
func (s *session) partLimit(name string) int64 {
	mib := map[string]int64{wire.PartDisk: s.Limits.DiskMiB, wire.PartLayer: s.Limits.DiskMiB, wire.PartMemory: s.Limits.MemoryMiB}[name]
	for _, volume := range s.Volumes {
		if volume.ID == name && !volume.ReadOnly {
			return 2*volume.SizeMiB<<20 + partAllowance
		} else if name == wire.PartMemory {
			mib += volume.SizeMiB
		}
	}
	if mib == 0 || !s.live() {
		return 0
	}
	return 2*mib<<20 + partAllowance
}

// StorePart seals what a worker has captured. The receipt is sealed too, so that a worker can hand in only what it stored for this very sandbox.
func (s *Service) StorePart(ctx context.Context, workerID string, ref wire.Ref, name string, content io.Reader) (stored wire.Stored, _ error) {
	row, err := s.assigned(ctx, workerID, ref)
	if row == nil || row.partLimit(name) == 0 {
		return stored, cmp.Or(err, error(problem.New(sdk.CodeForbidden, "this worker has no such part to store")))
	}
	key, err := store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (seal.Key, error) {
		key, errKey := s.Tenants.Key(tx)
		held, err := store.Count[scheduler.Reservation](tx, inSession(row.ID))
		if held == 0 && err == nil {
			err = problem.New(sdk.CodeForbidden, "the session has been given up")
		}
		return key, cmp.Or(errKey, err)
	})
	if err != nil {
		return stored, err
	}
	content = http.MaxBytesReader(nil, io.NopCloser(content), row.partLimit(name))
	staged, err := s.Evidence.StageBlob(ctx, row.TenantID, content)
	if errors.As(err, new(*http.MaxBytesError)) {
		return stored, problem.New(sdk.CodeTooLarge, "the sandbox's %s is larger than its limits allow", name)
	} else if sdk.HasCode(err, sdk.CodeNotRecorded) {
		// A worker that is still sending would see a broken connection, and not the cause.
		_, _ = io.Copy(io.Discard, content)
		return stored, problem.New(sdk.CodeDiskFull, "the blob store is full or out of reach; the server's log has the cause")
	} else if err != nil {
		return stored, err
	}
	encoded, err := json.Marshal(part{name, staged.BlobID, staged.Digest, staged.Size})
	return wire.Stored{Receipt: key.Seal(receiptLabel(ref), encoded)}, err
}

// openReceipts fails unless there is one for each of the names, in their order.
func (s *Service) openReceipts(ctx context.Context, row *session, receipts []wire.Stored, names []string) ([]part, error) {
	key, err := store.View(ctx, s.DB, row.scope(), s.Tenants.Key)
	if err != nil {
		return nil, err
	}
	parts := make([]part, len(names))
	for i, stored := range receipts[:min(len(receipts), len(names))] {
		opened, _ := key.Open(receiptLabel(row.ref()), stored.Receipt)
		_ = json.Unmarshal(opened, &parts[i])
	}
	if !slices.EqualFunc(parts, names, func(p part, name string) bool { return p.Name == name }) {
		return nil, problem.New(sdk.CodeForbidden, "the worker's receipts are not for the parts that were asked of it")
	}
	return parts, nil
}

// captured is a sandbox's state, staged.
type captured struct {
	wire.Captured
	parts []part
}

// capture has a worker store parts of a sandbox. Those that no transaction comes to keep go with discard.
func (s *Service) capture(ctx context.Context, row *session, capture wire.Capture) (c captured, _ error) {
	capture.Assignment = row.assignment()
	worker, err := s.Scheduler.Reach(ctx, row.WorkerID, tunnel.Data)
	if err == nil {
		err = worker.Call(ctx, http.MethodPost, "/capture", capture, &c.Captured)
	}
	if err != nil {
		return c, (&sandbox{row, s, worker}).explain(ctx, err)
	}
	c.parts, err = s.openReceipts(ctx, row, c.Parts, capture.Parts)
	return c, err
}

func (s *Service) discard(ctx context.Context, tenantID string, parts []part) {
	for _, p := range parts {
		s.Evidence.Discard(ctx, tenantID, p.staged())
	}
}

// OpenPart gives a worker what a sandbox that it is starting is to be restored from.
func (s *Service) OpenPart(ctx context.Context, workerID string, ref wire.Ref, name string) (_ io.ReadCloser, size int64, _ error) {
	refusal := problem.New(sdk.CodeForbidden, "this worker is starting nothing from such a part")
	row, err := s.assigned(ctx, workerID, ref)
	if row == nil || row.State != sdk.StateStarting {
		return nil, 0, cmp.Or(err, error(refusal))
	}
	found, err := store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (*part, error) {
		if i := slices.IndexFunc(row.Volumes, func(a attached) bool { return a.ID == name }); i >= 0 {
			return &row.Volumes[i].Content, nil
		}
		from, err := store.Maybe[snapshot](tx, store.ByID(row.RestoreID))
		return from.part(name), err
	})
	if found == nil || err != nil {
		return nil, 0, cmp.Or(err, error(refusal))
	} else if found.BlobID == "" {
		return http.NoBody, 0, nil
	}
	content, err := s.openPart(ctx, row.TenantID, *found)
	return content, found.Size, err
}

func (s *Service) openPart(ctx context.Context, tenantID string, p part) (io.ReadCloser, error) {
	content, err := s.Evidence.OpenBlob(ctx, tenantID, p.BlobID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, problem.New(sdk.CodeSnapshotCorrupt, "the blob store has lost its %s", p.Name)
	} else if err != nil {
		return nil, err
	}
	return checkedPart{content, p.Name}, nil
}

type checkedPart struct {
	io.ReadCloser
	name string
}

func (c checkedPart) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if errors.Is(err, seal.ErrBroken) {
		err = problem.New(sdk.CodeSnapshotCorrupt, "its stored %s fails its checksum: it has been altered or cut short", c.name)
	}
	return n, err
}
