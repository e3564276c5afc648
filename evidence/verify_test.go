package evidence

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func TestHonestExportsVerify(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l := newLedger(t, db)
		assert.Zero(t, must(verify(l.export(sdk.ExportScope{}).pack(), l.verifier(), l.checkpoint()))(t).Records)
		l.fill()
		newLedger(t, db).fill()
		for scope, want := range map[sdk.ExportScope]struct {
			records int64
			open    []string
		}{{}: {14, nil}, {SessionID: "a1"}: {5, nil}, {SessionID: "a2"}: {2, []string{"a2"}}, {TaskID: "task of a"}: {7, []string{"a2"}}} {
			export := l.export(scope)
			report := must(verify(export.pack(), l.verifier(), nil))(t)
			assert.Equal(t, []any{want.records, want.open}, []any{report.Records, report.Open}, "%+v", scope)
			assert.Equal(t, scope == sdk.ExportScope{}, bytes.Contains(export[proof.RecordsFile], []byte(`"b1"`)), "%+v", scope)
		}
		assert.Equal(t, large, l.export(sdk.ExportScope{})["content/6"])
	})
}

func TestTamperingNamesTheFirstBadRecord(t *testing.T) {
	l := onSQLite(t).fill()
	const records = proof.RecordsFile
	// Records 1, 3, 6, 8 and 11 are the session's, so its export has them on lines 1 to 5.
	for _, scope := range []sdk.ExportScope{{}, {SessionID: "a1"}} {
		lineOf := func(lines []string, index int) int {
			return slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, fmt.Sprintf(`{"index":%d,`, index)) })
		}
		edit := func(index int, change func(lines []string, at int) []string) func(files) {
			return func(f files) {
				f.editLines(records, func(lines []string) []string { return change(lines, lineOf(lines, index)) })
			}
		}
		inLine := func(index int, pattern, with string) func(files) {
			return edit(index, func(lines []string, at int) []string {
				lines[at] = regexp.MustCompile(pattern).ReplaceAllString(lines[at], with)
				return lines
			})
		}
		for name, c := range map[string]struct {
			tamper func(files)
			says   string
		}{
			"an outcome":        {inLine(3, "succeeded", "failed"), `record 3 .*altered`},
			"a detail":          {inLine(3, "step 3", "step 9"), `record 3 .*payload was altered`},
			"a field added":     {inLine(3, `}\n`, `,"outcome":"denied"}`+"\n"), `record 3 .*payload was altered`},
			"a line's ending":   {inLine(3, `\n`, "\r\n"), `record 3 .*altered`},
			"a payload removed": {inLine(1, `,"salt".*`, "}"), `record 1: .*no erasure`},
			"dropped":           {edit(6, func(lines []string, at int) []string { return slices.Delete(lines, at, at+1) }), `record 6 .*dropped or moved`},
			"repeated":          {edit(6, func(lines []string, at int) []string { return slices.Insert(lines, at, lines[at-1]) }), `record 6 .*dropped or moved`},
			"reordered": {edit(6, func(lines []string, at int) []string {
				lines[at], lines[at+1] = lines[at+1], lines[at]
				return lines
			}), `record 6 .*dropped or moved`},
			"truncated":        {edit(8, func(lines []string, at int) []string { return lines[:at] }), `record 8 .*missing`},
			"cut in a line":    {edit(8, func(lines []string, at int) []string { return append(lines[:at], lines[at][:50]) }), `record 8 .*altered`},
			"one more":         {edit(8, func(lines []string, at int) []string { return append(lines, lines[at]) }), `line \d+ .* not in the log`},
			"blobs swapped":    {func(f files) { f["content/3"], f["content/8"] = f["content/8"], f["content/3"] }, `record 3 .*swapped`},
			"a blob altered":   {func(f files) { f["content/6"][500_000] ^= 1 }, `record 6 .*altered`},
			"a blob removed":   {func(f files) { delete(f, "content/6") }, `record 6 .*content is missing`},
			"a blob planted":   {func(f files) { f["content/1"] = []byte("x") }, `record 1 .*never had`},
			"a blob twice":     {func(f files) { f["content/3 again"] = []byte("x") }, `record 3 .*swapped`},
			"a stray blob":     {func(f files) { f["content/99"] = []byte("x") }, `belongs to no record`},
			"a stray file":     {func(f files) { f["README"] = []byte("x") }, `does not belong`},
			"records twice":    {func(f files) { f[records+" again"] = f[records] }, `is there twice`},
			"no records":       {func(f files) { delete(f, records) }, `records.jsonl is missing`},
			"the size":         {func(f files) { f.replace(proof.CheckpointFile, "\n14\n", "\n13\n") }, `checkpoint: its signature`},
			"the manifest":     {func(f files) { f.replace(proof.ManifestFile, `"records":`, `"records":1`) }, `manifest: its signature`},
			"hashes truncated": {func(f files) { f.editLines(proof.HashesFile, func(lines []string) []string { return lines[:3] }) }, `do not add up`},
			"hidden as skipped": {func(f files) {
				f.replace(proof.HashesFile, "record ", "0 ")
				f.editLines(records, func(lines []string) []string { return lines[1:] })
			}, `manifest was signed for`},
			"a record and its hash": {func(f files) {
				f.replace(records, "succeeded", "failed")
				leaf, _, _ := strings.Cut(string(f[records]), `,"salt"`)
				f.editLines(proof.HashesFile, func(lines []string) []string {
					first := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "record") })
					lines[first] = string(proof.AppendHash(nil, 0, tlog.RecordHash([]byte(leaf+"}")), true))
					return lines
				})
			}, `do not add up`},
		} {
			export := l.export(scope)
			c.tamper(export)
			assert.Regexp(t, c.says, export.refusal(t, l.verifier(), nil), "%s in %+v", name, scope)
		}
		packed := l.export(scope).pack()
		for _, length := range []int{0, 100, len(packed) / 2, len(packed) - 1600} {
			_, err := verify(packed[:length], l.verifier(), nil)
			assert.Error(t, err, "cut to %d bytes", length)
		}
	}
}

func TestASessionWithARecordLeftOutIsNotWhole(t *testing.T) {
	// Even the holder of the key cannot pass this off: the records are numbered.
	l := onSQLite(t).fill()
	l.update(func(tx *store.Tx) error {
		_, err := store.Change[record](tx, store.Set{"session_id": "hidden"}, store.Where("position = 3"))
		return err
	})
	assert.Contains(t, l.export(sdk.ExportScope{SessionID: "a1"}).refusal(t, l.verifier(), nil), "number 2 is missing")
}

func TestRecordsHiddenFromAPartialExportShow(t *testing.T) {
	for _, lowered := range []bool{false, true} {
		l := onSQLite(t).fill()
		l.update(func(tx *store.Tx) error {
			_, errTail := store.Change[record](tx, store.Set{"session_id": ""}, store.Where("position = 12"))
			_, errTask := store.Change[record](tx, store.Set{"task_id": ""}, store.Where("session_id = 'a2'"))
			_, err := store.Change[tally](tx, store.Set{"records": store.Expr("CASE id WHEN 'b1' THEN 3 ELSE 5 END")}, store.Where("?", lowered))
			return errors.Join(errTail, errTask, err)
		})
		for _, scope := range []sdk.ExportScope{{SessionID: "b1"}, {TaskID: "task of a"}} {
			assert.Contains(t, l.export(scope).refusal(t, l.verifier(), nil), "hidden in the database")
		}
		l.update(func(tx *store.Tx) error {
			_, err := store.Delete[record](tx, store.Where("position = 5"))
			return err
		})
		assert.Contains(t, l.export(sdk.ExportScope{}).refusal(t, l.verifier(), nil), "record 5: ")
	}
}

func TestEditsInTheDatabaseShow(t *testing.T) {
	for says, set := range map[string]store.Set{
		"record 4 (line 5 of records.jsonl): it was altered": {"leaf": []byte(`{"index":4}`)},
		"record 4: its payload was removed":                  {"payload": nil},
	} {
		l := onSQLite(t).fill()
		l.update(func(tx *store.Tx) error {
			_, err := store.Change[record](tx, set, store.Where("position = 4"))
			return err
		})
		assert.Contains(t, l.export(sdk.ExportScope{}).refusal(t, l.verifier(), nil), says)
	}
	l := onSQLite(t).fill()
	blobs := must(filepath.Glob(filepath.Join(l.Dir, l.tenant, "*")))(t)
	require.NotContains(t, string(must(os.ReadFile(blobs[0]))(t)), "large")
	require.NoError(t, os.Truncate(blobs[0], 300_000))
	assert.Contains(t, l.export(sdk.ExportScope{}).refusal(t, l.verifier(), nil), "record 6 ")
	l.update(func(tx *store.Tx) error {
		_, err := store.Change[logRow](tx, store.Set{"size": 13})
		return err
	})
	_, err := l.Checkpoint(t.Context(), l.tenant)
	assert.ErrorIs(t, err, seal.ErrBroken, "a tree that was cut short in the database is not signed")
}

func (l ledger) rotate() string {
	l.update(func(tx *store.Tx) error {
		_, err := l.RotateKey(tx, store.Attempt{})
		return err
	})
	return l.verifier()
}

func TestKeysAndTheirRotation(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l := newLedger(t, db).fill()
		first, old, earlier := l.verifier(), l.export(sdk.ExportScope{}), l.checkpoint()
		second, third := l.rotate(), l.rotate()
		export := l.export(sdk.ExportScope{})
		for _, key := range []string{first, second, "\ufeff " + third + "\r\n"} {
			must(verify(export.pack(), key, bytes.ReplaceAll(earlier, []byte("\n"), []byte("\r\n"))))(t)
		}
		// A replaced key may have leaked, so whoever trusts a later one takes no export from it.
		old[proof.HandoversFile] = export[proof.HandoversFile]
		assert.Contains(t, old.refusal(t, third, nil), "not signed by this key")
		assert.Contains(t, export.refusal(t, newLedger(t, db).verifier(), nil), "the key is for")
		assert.Contains(t, export.refusal(t, "nonsense", nil), "not a verifier key")

		secret, impostor, err := note.GenerateKey(rand.Reader, proof.Origin(l.tenant))
		require.NoError(t, err)
		assert.Contains(t, export.refusal(t, impostor, nil), "not signed by this key")
		sign := func(text string) []byte {
			return must(note.Sign(&note.Note{Text: text}, must(note.NewSigner(secret))(t)))(t)
		}
		for _, name := range []string{proof.CheckpointFile, proof.ManifestFile} {
			text, _, _ := strings.Cut(string(export[name]), "\n\n")
			export[name] = sign(text + "\n")
		}
		assert.Contains(t, export.refusal(t, third, nil), "not signed by this key")
		export[proof.HandoversFile] = must(json.Marshal([]string{string(sign(proof.HandoverText(third, impostor)))}))(t)
		assert.Contains(t, export.refusal(t, third, nil), "both keys must have signed")
	})
}

func TestAnOperatorsRewriteShowsAgainstAnEarlierCheckpoint(t *testing.T) {
	l := onSQLite(t).fill()
	published := l.checkpoint()
	l.fill()
	must(verify(l.export(sdk.ExportScope{}).pack(), l.verifier(), published))(t)
	must(verify(l.export(sdk.ExportScope{SessionID: "a2", SinceSize: 14}).pack(), l.verifier(), published))(t)
	assert.Contains(t, l.export(sdk.ExportScope{SessionID: "a2"}).refusal(t, l.verifier(), published), "export again with --since")

	// The operator holds every key, and starts the log afresh.
	l.update(func(tx *store.Tx) error {
		_, errRecords := store.Delete[record](tx)
		_, errTiles := store.Delete[treeTile](tx)
		_, errSessions := store.Delete[tally](tx)
		_, err := store.Delete[logRow](tx)
		return errors.Join(errRecords, errTiles, errSessions, err)
	})
	assert.Contains(t, l.export(sdk.ExportScope{}).refusal(t, l.verifier(), published), "cut short")
	rewritten := l.fill().fill().export(sdk.ExportScope{})
	must(verify(rewritten.pack(), l.verifier(), nil))(t)
	assert.Contains(t, rewritten.refusal(t, l.verifier(), published), "was rewritten")
}

func TestProofsAtEverySize(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l, ctx := newLedger(t, db), t.Context()
		var trees []tlog.Tree
		for _, more := range []int{1, 1, 1, 4, 1, 52, 1, 67, 400} {
			require.NoError(t, l.Record(ctx, l.tenant, slices.Repeat([]Draft{NewDraft("task.end", sdk.OutcomeSucceeded, nil)}, more)...))
			trees = append(trees, must(must(proof.Trust(l.verifier(), nil))(t).Checkpoint(l.checkpoint()))(t))
		}
		for i, tree := range trees {
			for _, earlier := range trees[:i+1] {
				assert.NoError(t, proof.CheckConsistency(earlier, tree, must(l.ProveConsistency(ctx, l.tenant, earlier.N, tree.N))(t)))
				inclusion := must(l.ProveInclusion(ctx, l.tenant, earlier.N-1, tree.N))(t)
				assert.NoError(t, proof.CheckInclusion(tree, earlier.N-1, inclusion))
				inclusion.Leaf += " "
				assert.Error(t, proof.CheckInclusion(tree, earlier.N-1, inclusion))
			}
		}
		_, err := l.ProveInclusion(ctx, l.tenant, 0, 529)
		assert.ErrorContains(t, err, "the log has 528 records")
	})
}

func FuzzVerify(f *testing.F) {
	f.Add([]byte("record AAAA\n3 AAAA\n"), []byte(`{"index":0,"salt":"","content":{}`))
	f.Fuzz(func(t *testing.T, hashes, records []byte) {
		l := onSQLite(t)
		l.add("", "task.end", "", nil)
		for name, content := range map[string][]byte{proof.HashesFile: hashes, proof.RecordsFile: records, proof.HandoversFile: records} {
			export := l.export(sdk.ExportScope{})
			export[name] = append(content, 'x')
			export.refusal(t, l.verifier(), nil)
		}
	})
}
