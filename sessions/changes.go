package sessions

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/internal/checkpoint"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// openDisks is how many of a tenant's snapshots a server has copied out at once.
const openDisks = 2

type openedDisk struct {
	*checkpoint.Disk
	done func()
}

func (d openedDisk) Close() error {
	defer d.done()
	return d.Disk.Close()
}

// openDisk reads a snapshot's files from its blob. Nothing of the sandbox runs for that.
func (s *Service) openDisk(ctx context.Context, from *snapshot, content bool) (disk openedDisk, err error) {
	if disk.done, err = s.disks.Take(ctx, from.TenantID, openDisks); err != nil {
		return disk, err
	}
	packed, err := s.openPart(ctx, from.TenantID, *from.part(wire.PartDisk))
	if err == nil {
		defer packed.Close()
		disk.Disk, err = checkpoint.Read(packed, s.Templates.Scratch, content)
	}
	if err != nil {
		disk.done()
	}
	return disk, explainDisk(err)
}

func explainDisk(err error) error {
	if errors.Is(err, checkpoint.ErrMalformed) {
		return problem.New(sdk.CodeSnapshotCorrupt, "%v", err)
	}
	return err
}

func changedPath(change *checkpoint.Change) string { return path.Join("/", change.Name) }

func showChange(change *checkpoint.Change) sdk.ChangedFile {
	kind := cmp.Or(map[byte]string{tar.TypeReg: "file", tar.TypeLink: "file", tar.TypeDir: "directory", tar.TypeSymlink: "symlink"}[change.Typeflag], "other")
	if change.Deleted {
		kind = "deleted"
	}
	return sdk.ChangedFile{
		Path: changedPath(change), Type: kind, Replaced: change.Replaced, Size: change.Size, Mode: fmt.Sprintf("%04o", change.Mode&0o7777),
		UID: change.Uid, GID: change.Gid, ModifiedAt: change.ModTime.UTC(), LinkTarget: change.Linkname,
	}
}

// ListChangedFiles returns a page of what a snapshot has changed of its template, by path.
func (s *Service) ListChangedFiles(ctx context.Context, caller *tenants.Caller, idOrName string, paging store.Paging) (*sdk.Page[sdk.ChangedFile], error) {
	found, origin, err := s.findSnapshot(ctx, caller, sdk.ActionFilesRead, idOrName)
	if err != nil {
		return nil, err
	}
	after, err := base64.RawURLEncoding.DecodeString(paging.Cursor)
	if err != nil {
		return nil, store.BadCursor()
	} else if err := s.allow(ctx, caller, origin, "snapshot.read", map[string]string{"id": found.ID}); err != nil {
		return nil, err
	}
	disk, err := s.openDisk(ctx, found, false)
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	page := &sdk.Page[sdk.ChangedFile]{Items: []sdk.ChangedFile{}}
	trim := func() {
		slices.SortFunc(page.Items, func(a, b sdk.ChangedFile) int { return cmp.Compare(a.Path, b.Path) })
		if len(page.Items) > paging.Limit {
			page.Items = page.Items[:paging.Limit]
			page.NextCursor = base64.RawURLEncoding.EncodeToString([]byte(page.Items[paging.Limit-1].Path))
		}
	}
	err = disk.Walk(func(change *checkpoint.Change) error {
		if changedPath(change) > string(after) {
			page.Items = append(page.Items, showChange(change))
		}
		if len(page.Items) > 4*store.MaxPage {
			trim()
		}
		return ctx.Err()
	})
	trim()
	return page, explainDisk(err)
}

// ReadChangedFile streams a file that a snapshot has added or changed.
func (s *Service) ReadChangedFile(ctx context.Context, caller *tenants.Caller, idOrName, name string) (_ io.ReadCloser, err error) {
	found, origin, err := s.findSnapshot(ctx, caller, sdk.ActionFilesRead, idOrName)
	if err := cmp.Or(err, checkPath("path", name)); err != nil {
		return nil, err
	}
	disk, err := s.openDisk(ctx, found, true)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = disk.Close()
		}
	}()
	change, err := findChange(disk, name)
	if err == nil && change.Typeflag == tar.TypeLink {
		change, err = findChange(disk, change.Linkname)
	}
	if err != nil {
		return nil, err
	} else if change.Deleted || change.Typeflag != tar.TypeReg {
		return nil, problem.New(sdk.CodeFileConflict, "the path is not a regular file in the snapshot: it is %s", showChange(change).Type)
	} else if change.Size > found.Facts.Limits.DiskMiB<<20 {
		return nil, problem.New(sdk.CodeTooLarge, "the file is sparse, and larger than the session's disk")
	}
	start, errStart := change.Content()
	content, err := change.Content()
	if err := cmp.Or(errStart, err); err != nil {
		return nil, explainDisk(err)
	}
	detail := sdk.FileCall{Path: changedPath(change)}
	step := outlet(nil, fmt.Sprintf("take the file %s out of the snapshot %s", strings.ToValidUTF8(detail.Path, "\ufffd"), found.ID))
	step.Action.BodyBytes, step.Hidden = change.Size, []byte(detail.Path)
	step.Body, _ = io.ReadAll(io.LimitReader(start, approvals.ShownBody+1))
	if err := s.DB.Update(ctx, origin.scope(), func(tx *store.Tx) error {
		if err := s.passApart(tx, caller, origin, step); err != nil {
			return err
		}
		return s.Evidence.Append(tx, origin.deed(caller, "snapshot.read", map[string]string{"id": found.ID, "path": detail.Path}))
	}); err != nil {
		return nil, err
	}
	box := &sandbox{session: origin, service: s}
	body := struct {
		io.Reader
		io.Closer
	}{content, disk}
	return box.newTransfer(caller, sdk.RecordFileTransfer, sdk.Transfer{FileCall: detail, Direction: sdk.DirectionOut}).watch(ctx, countedReader{body, box}), nil
}

func findChange(disk openedDisk, name string) (found *checkpoint.Change, _ error) {
	err := disk.Walk(func(change *checkpoint.Change) error {
		if changedPath(change) != path.Join("/", name) {
			return nil
		}
		found = change
		return fs.SkipAll
	})
	if found == nil {
		return nil, cmp.Or(explainDisk(err), error(problem.New(sdk.CodeFileNotFound, "the snapshot has changed nothing at that path")))
	}
	return found, nil
}
