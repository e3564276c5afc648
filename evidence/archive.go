package evidence

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

func (e *Export) sign(ctx context.Context, tree tlog.Tree) (err error) {
	m := &e.manifest
	m.Origin, m.SessionID, m.TaskID = proof.Origin(e.tenantID), e.scope.SessionID, e.scope.TaskID
	m.Size, m.Root, m.Selection = tree.N, tree.Hash.String(), hex.EncodeToString(e.selection.Sum(nil))
	e.signed, err = withKey(ctx, e.log, e.tenantID, func(h *head, key *signingKey) (map[string]string, error) {
		checkpoint, errCheckpoint := h.checkpoint(tree, key)
		manifest, errManifest := h.sign(m.Text(), key)
		handovers, errKeys := store.Aggregate[signingKey, []string](h.tx, "handover", store.Where("handover <> ''"), store.OrderBy("id"))
		listed, err := json.Marshal(append([]string{}, handovers...))
		return map[string]string{proof.ManifestFile: manifest, proof.CheckpointFile: checkpoint.Note, proof.HandoversFile: string(listed)},
			cmp.Or(errCheckpoint, errManifest, errKeys, err)
	})
	return err
}

func addMember(archive *tar.Writer, name string, size int64, content io.Reader) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now().Truncate(time.Second)}); err != nil {
		return err
	}
	return cmp.Or(stream.Copy(archive, content), archive.Flush())
}

// Write sends the export as a tar archive.
func (e *Export) Write(w io.Writer) (err error) {
	archive := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(e.signed)) {
		err = cmp.Or(err, addMember(archive, name, int64(len(e.signed[name])), strings.NewReader(e.signed[name])))
	}
	hashes, errHashes := e.hashes.reopen()
	records, errRecords := e.records.reopen()
	content, errContent := e.content.reopen()
	if err := cmp.Or(err, errHashes, errRecords, errContent); err != nil {
		return err
	}
	if err := cmp.Or(addMember(archive, proof.HashesFile, hashes.Size(), hashes), addMember(archive, proof.RecordsFile, records.Size(), records)); err != nil {
		return err
	}
	if err := stream.Copy(w, content); err != nil {
		return err
	}
	return archive.Close()
}
