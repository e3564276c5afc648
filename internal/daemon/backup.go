package daemon

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// A backup is a tar archive in zstd: the head, tables/NAME/N.jsonl, blobs/TENANT/ID, and the tail, which shows that it is whole.
const (
	backupFormat = 1
	headName     = "backup.json"
	tailName     = "end.json"
)

// Contents describes a backup. The counts are only in its tail.
type Contents struct {
	Format int       `json:"format"`
	Schema int64     `json:"schema"`
	Taken  time.Time `json:"taken"`
	Rows   int64     `json:"rows"`
	Blobs  int64     `json:"blobs"`
}

type backup struct {
	Contents
	archive *tar.Writer
}

func (b *backup) add(name string, size int64, content io.Reader) error {
	if err := b.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: b.Taken}); err != nil {
		return err
	}
	_, err := io.CopyN(b.archive, content, size)
	return err
}

func (b *backup) describe(name string) error {
	encoded, _ := json.Marshal(b.Contents)
	return b.add(name, int64(len(encoded)), bytes.NewReader(encoded))
}

// Backup saves the database as of one moment, and the blobs that it names.
func (o Options) Backup(ctx context.Context, out io.Writer) (Contents, error) {
	stored, errBlobs := o.OpenBlobs()
	compressed, err := zstd.NewWriter(out)
	if err := cmp.Or(errBlobs, err); err != nil {
		return Contents{}, err
	} else if err := o.requireDatabase(); err != nil {
		return Contents{}, err
	}
	b := &backup{Contents{Format: backupFormat, Taken: store.Now()}, tar.NewWriter(compressed)}
	var kept []evidence.BlobName
	err = store.Read(ctx, o.DatabaseLocation(), func(s store.Snapshot) (err error) {
		b.Schema = s.Schema
		if kept, err = evidence.KeptBlobs(s.Tx); slices.Contains(s.Tables, "bases") {
			bases, failed := templates.BaseBlobs(s.Tx)
			kept, err = append(kept, bases...), cmp.Or(err, failed)
		}
		err = cmp.Or(err, b.describe(headName))
		for i := 0; i < len(s.Tables) && err == nil; i++ {
			var rows, parts int64
			rows, err = s.Dump(s.Tables[i], func(part []byte) error {
				parts++
				return b.add(fmt.Sprintf("tables/%s/%06d.jsonl", s.Tables[i], parts), int64(len(part)), bytes.NewReader(part))
			})
			b.Rows += rows
		}
		return err
	})
	for i := 0; i < len(kept) && err == nil; i++ {
		var blob *blobs.Blob
		if blob, err = stored.Open(ctx, kept[i].TenantID, kept[i].ID); errors.Is(err, fs.ErrNotExist) {
			o.Logger.Warn("a blob is left out: it was erased during the backup, or is lost", "tenant", kept[i].TenantID, "blob", kept[i].ID)
			err = nil
		} else if err == nil {
			b.Blobs, err = b.Blobs+1, cmp.Or(b.add("blobs/"+kept[i].TenantID+"/"+kept[i].ID, blob.Size, blob), blob.Close())
		}
	}
	if err == nil && b.Blobs == 0 && len(kept) > 1 {
		err = errors.New("none of the database's blobs was found; give the server's own s3 settings or --data-dir")
	}
	if err != nil {
		return b.Contents, err
	}
	return b.Contents, cmp.Or(b.describe(tailName), b.archive.Close(), compressed.Close())
}

// Restore loads a backup into a database that no server has used, and migrates it.
func (o Options) Restore(ctx context.Context, in io.Reader) (contents Contents, _ error) {
	master, errKey := o.MasterKeys()
	stored, errBlobs := o.OpenBlobs()
	release, errClaim := o.Claim("server")
	plain, err := zstd.NewReader(in)
	if err := cmp.Or(errKey, errBlobs, errClaim, err); err != nil {
		return contents, err
	}
	defer release()
	defer plain.Close()
	archive := tar.NewReader(plain)
	if head, err := archive.Next(); err != nil || head.Name != headName || json.NewDecoder(archive).Decode(&contents) != nil {
		return contents, errors.New("this is not a file that `bulkhead server backup` wrote")
	} else if contents.Format != backupFormat {
		return contents, fmt.Errorf("the backup is in format %d, and this bulkhead knows only %d; upgrade bulkhead", contents.Format, backupFormat)
	}
	err = store.Fill(ctx, o.DatabaseLocation(), contents.Schema, func(s store.Snapshot) error {
		if err := unpack(ctx, archive, s, stored, &contents); err != nil {
			return fmt.Errorf("nothing was restored: %w", err)
		} else if _, err := io.Copy(io.Discard, plain); err != nil { // the checksum comes last
			return fmt.Errorf("nothing was restored: the backup is damaged: %w", err)
		}
		// Any of these may have been used since the backup.
		return cmp.Or(tenants.CheckMasterKey(s.Tx, master), approvals.VoidAll(s.Tx, "the deployment was restored from a backup"))
	})
	if err != nil {
		return contents, err
	}
	db, err := store.Open(ctx, o.DatabaseLocation())
	if err != nil {
		return contents, err
	}
	// These too may have run since.
	return contents, cmp.Or(db.Update(ctx, store.Platform, sessions.ExpireQueue), db.Close())
}

func unpack(ctx context.Context, archive *tar.Reader, s store.Snapshot, stored blobs.Store, seen *Contents) error {
	for {
		entry, err := archive.Next()
		if err != nil {
			return fmt.Errorf("the backup is cut short or damaged: %w", err)
		}
		switch path := strings.Split(entry.Name, "/"); {
		case entry.Name == tailName:
			var tail Contents
			if json.NewDecoder(archive).Decode(&tail) != nil || tail.Rows != seen.Rows || tail.Blobs != seen.Blobs {
				return errors.New("the backup lacks some of what it was written with")
			}
			return nil
		case len(path) == 3 && path[0] == "tables":
			var rows int64
			rows, err = s.Load(path[1], archive)
			seen.Rows += rows
		case len(path) == 3 && path[0] == "blobs" && ids.Valid(path[1]) && ids.Valid(path[2]):
			seen.Blobs, err = seen.Blobs+1, stored.Put(ctx, path[1], path[2], archive)
		default:
			err = errors.New("it does not belong in a backup")
		}
		if err != nil {
			return fmt.Errorf("%.200q: %w", entry.Name, err)
		}
	}
}
