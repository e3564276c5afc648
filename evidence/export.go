package evidence

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"math/bits"
	"os"
	"slices"
	"sort"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// Export is an export whose records have been gathered. tar needs each member's
// size first, so they wait in files that have no name.
type Export struct {
	log      *Log
	tenantID string
	scope    sdk.ExportScope
	manifest proof.Manifest
	signed   map[string]string
	// content is itself a tar stream, without its end.
	records, hashes, content *scratch
	contentTar               *tar.Writer
	selection                hash.Hash
	// covered is how many records the hashes account for.
	covered int64
	// erased holds the exported records that have no payload.
	erased []sdk.Span
}

type scratch struct {
	*bufio.Writer
	file *os.File
}

func (l *Log) newScratch() (*scratch, error) {
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(l.Dir, "export-")
	if err != nil {
		return nil, err
	}
	return &scratch{bufio.NewWriterSize(file, 256<<10), file}, os.Remove(file.Name())
}

func (s *scratch) reopen() (*io.SectionReader, error) {
	errFlush := s.Flush()
	size, err := s.file.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(s.file, 0, size), cmp.Or(errFlush, err)
}

// Export gathers a scope's records. The result must be closed.
func (l *Log) Export(ctx context.Context, tenantID string, scope sdk.ExportScope) (_ *Export, err error) {
	e := &Export{log: l, tenantID: tenantID, scope: scope, selection: sha256.New()}
	for _, part := range []**scratch{&e.records, &e.hashes, &e.content} {
		if err == nil {
			*part, err = l.newScratch()
		}
	}
	if err == nil {
		e.contentTar = tar.NewWriter(e.content)
		err = e.gather(ctx)
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Close frees the export's files.
func (e *Export) Close() {
	for _, part := range []*scratch{e.records, e.hashes, e.content} {
		if part != nil {
			_ = part.file.Close()
		}
	}
}

func (e *Export) gather(ctx context.Context) error {
	for {
		tree, err := withKey(ctx, e.log, e.tenantID, func(h *head, _ *signingKey) (tlog.Tree, error) {
			counted, err := h.tally(cmp.Or(e.scope.SessionID, e.scope.TaskID))
			if e.manifest.Counted = counted.Records; counted.altered {
				e.manifest.Counted = 0
			}
			return h.frontier.Tree(), err
		})
		erasedBefore := slices.Clone(e.erased)
		for err == nil && e.covered < tree.N {
			err = cmp.Or(e.gatherPage(ctx, tree.N), context.Cause(ctx))
		}
		if err != nil {
			return err
		}
		// A payload may have been erased since that tree, and the record of its erasure is then beyond it.
		if slices.Equal(erasedBefore, e.erased) {
			return e.sign(ctx, tree)
		}
	}
}

func (e *Export) gatherPage(ctx context.Context, size int64) error {
	found, err := peek(ctx, e.log, e.tenantID, func(h *head) (found []Draft, _ error) {
		rows, end, err := e.nextRows(h, size)
		hashes := h.hashReader()
		for _, row := range rows {
			line, content := h.open(row)
			if err := cmp.Or(e.cover(hashes, row.Position), e.addHash(hashes, 0, true)); err != nil {
				return nil, err
			}
			_, _ = e.records.Write(append(line, '\n')) // a failure shows in Flush
			if e.manifest.Records++; len(row.Payload) == 0 {
				e.erased = proof.Extend(e.erased, row.Position)
			} else if row.BlobID != "" || content != nil {
				found = append(found, decode(row, line, content))
			}
		}
		return found, cmp.Or(err, e.cover(hashes, end))
	})
	for _, record := range found {
		err = cmp.Or(err, e.addContent(ctx, record))
	}
	return err
}

// nextRows returns all the rows to export from those covered up to end.
func (e *Export) nextRows(h *head, size int64) (rows []record, end int64, err error) {
	clauses, partial := h.conditions(sdk.RecordFilter{SessionID: e.scope.SessionID, TaskID: e.scope.TaskID})
	list := func(end int64, clauses ...store.Clause) ([]record, int64, error) {
		rows, all, err := h.rows(readRows, store.OrderBy("position"), append(clauses, store.Where("position >= ? AND position < ?", e.covered, end))...)
		if !all && len(rows) > 0 {
			end = rows[len(rows)-1].Position + 1
		}
		return rows, end, err
	}
	if rows, end, err = list(size, clauses...); err != nil || !partial {
		return rows, end, err
	}
	erased := slices.Clone(e.erased)
	for _, row := range rows {
		if len(row.Payload) == 0 {
			erased = proof.Extend(erased, row.Position)
		}
	}
	if erased == nil {
		return rows, end, nil
	}
	erasures, end, err := list(end, store.Where("type = 'evidence.erase' AND position > ?", erased[0].First))
	rows = slices.DeleteFunc(rows, func(row record) bool { return row.Position >= end })
	for _, row := range erasures {
		if overlap(decode(row, row.Leaf, nil).Erases, erased) {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b record) int { return cmp.Compare(a.Position, b.Position) })
	return rows, end, err
}

// overlap takes sorted in order.
func overlap(spans, sorted []sdk.Span) bool {
	return slices.ContainsFunc(spans, func(span sdk.Span) bool {
		i := sort.Search(len(sorted), func(i int) bool { return sorted[i].Last >= span.First })
		return i < len(sorted) && sorted[i].First <= span.Last
	})
}

// cover accounts for the records before end that are left out, with as few hashes as it can.
func (e *Export) cover(hashes tlog.HashReader, end int64) (err error) {
	for e.covered < end && err == nil {
		stop := end
		if e.covered < e.scope.SinceSize {
			stop = min(end, e.scope.SinceSize)
		}
		err = e.addHash(hashes, min(bits.TrailingZeros64(uint64(e.covered)), bits.Len64(uint64(stop-e.covered))-1), false)
	}
	return err
}

// addHash takes the tree's hash, not the row's, so that a row that was altered shows.
func (e *Export) addHash(hashes tlog.HashReader, level int, exported bool) error {
	stored, err := hashes.ReadHashes([]int64{tlog.StoredHashIndex(level, e.covered>>level)})
	if err != nil {
		return err
	}
	e.covered += 1 << level
	_, err = io.MultiWriter(e.hashes, e.selection).Write(proof.AppendHash(nil, level, stored[0], exported))
	return err
}

func (e *Export) addContent(ctx context.Context, record Draft) error {
	if record.Content == nil {
		return nil
	}
	content, err := e.log.OpenContent(ctx, e.tenantID, record)
	if errors.Is(err, fs.ErrNotExist) {
		if again, err := e.log.Get(ctx, e.tenantID, record.Index); err != nil || !again.Erased {
			return err // it is lost, and verifying will say so
		}
		return problem.New(sdk.CodeConflict, "record %d was erased during the export; export again", record.Index)
	} else if err != nil {
		return err
	}
	defer content.Close()
	// A blob that was altered must not keep the rest from an auditor. Its record will not verify.
	padded := io.LimitReader(io.MultiReader(untilBroken{content}, zeros{}), record.Content.Size)
	return addMember(e.contentTar, proof.ContentDir+record.Cursor(), record.Content.Size, padded)
}

type untilBroken struct{ io.Reader }

func (r untilBroken) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, seal.ErrBroken) {
		err = io.EOF
	}
	return n, err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
