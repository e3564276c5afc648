package evidence

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// ledger is one tenant's log, with no background jobs.
type ledger struct {
	*Log
	t      *testing.T
	tenant string
}

func newLedger(t *testing.T, db *store.DB) ledger {
	key := seal.NewKey()
	return ledger{New(Config{
		DB: db, Log: slog.New(slog.DiscardHandler), Dir: t.TempDir(), Retention: time.Hour,
		Key: func(tx *store.Tx) (seal.Key, error) { return key.Derive(tx.TenantID()), nil },
	}), t, storetest.AddTenant(t, db)}
}

func onSQLite(t *testing.T) ledger {
	return newLedger(t, storetest.Open(t, filepath.Join(t.TempDir(), "db")))
}

func must[Value any](value Value, err error) func(*testing.T) Value {
	return func(t *testing.T) Value {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func (l ledger) add(session, kind, says string, content []byte) {
	l.t.Helper()
	draft := NewDraft(kind, sdk.OutcomeSucceeded, map[string]string{"says": says}).With(must(l.Stage(l.t.Context(), l.tenant, content))(l.t))
	if draft.SessionID = session; session != "" {
		draft.TaskID = "task of " + session[:1]
	}
	require.NoError(l.t, l.Record(l.t.Context(), l.tenant, draft))
}

var large = bytes.Repeat([]byte("large "), 100_000)

// fill writes 14 records. Sessions a1 and a2 share a task, and b1 has its own.
func (l ledger) fill() ledger {
	for i, session := range []string{"", "a1", "b1", "a1", "a2", "", "a1", "b1", "a1", "a2", "b1"} {
		l.add(session, sdk.RecordCommandExit, fmt.Sprintf("step %d", i), map[int][]byte{3: []byte("small"), 6: large, 8: []byte("other")}[i])
	}
	l.add("a1", sdk.RecordSessionSeal, "", nil)
	l.add("b1", sdk.RecordSessionSeal, "", nil)
	l.add("", "task.end", "", nil)
	return l
}

func (l ledger) update(work func(*store.Tx) error) {
	l.t.Helper()
	require.NoError(l.t, l.Flush(l.t.Context(), l.tenant))
	require.NoError(l.t, l.DB.Update(l.t.Context(), store.Tenant(l.tenant), work))
}

func (l ledger) verifier() string {
	return must(l.ListKeys(l.t.Context(), l.tenant, store.Paging{Limit: 1}))(l.t).Items[0].Verifier
}

func (l ledger) checkpoint() []byte {
	return []byte(must(l.Checkpoint(l.t.Context(), l.tenant))(l.t).Note)
}

// files is an export, unpacked.
type files map[string][]byte

func (l ledger) export(scope sdk.ExportScope) files {
	l.t.Helper()
	export := must(l.Export(l.t.Context(), l.tenant, scope))(l.t)
	defer export.Close()
	var packed bytes.Buffer
	require.NoError(l.t, export.Write(&packed))
	unpacked := files{}
	for members := tar.NewReader(&packed); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return unpacked
		}
		require.NoError(l.t, err)
		unpacked[header.Name] = must(io.ReadAll(members))(l.t)
	}
}

// pack writes the members in any order, as someone who has unpacked them might.
func (f files) pack() []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for name, content := range f {
		_ = addMember(archive, "./"+strings.TrimSuffix(name, " again"), int64(len(content)), bytes.NewReader(content))
	}
	_ = archive.Close()
	return packed.Bytes()
}

func verify(packed []byte, key string, earlier []byte) (*proof.Report, error) {
	return proof.Verify(io.NewSectionReader(bytes.NewReader(packed), 0, int64(len(packed))), key, earlier)
}

func (f files) refusal(t *testing.T, key string, earlier []byte) string {
	t.Helper()
	_, err := verify(f.pack(), key, earlier)
	require.Error(t, err)
	return err.Error()
}

func (f files) editLines(name string, edit func([]string) []string) {
	f[name] = []byte(strings.Join(edit(slices.Collect(strings.Lines(string(f[name])))), ""))
}

func (f files) replace(name, old, with string) {
	f[name] = bytes.Replace(f[name], []byte(old), []byte(with), 1)
}
