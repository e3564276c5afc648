package probes

import (
	"bytes"
	"io"
	"regexp"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// export is a session's evidence, and the key that it should verify with.
type export struct {
	archive []byte
	key     string
}

func (e export) verify() (*proof.Report, error) {
	return proof.Verify(io.NewSectionReader(bytes.NewReader(e.archive), 0, int64(len(e.archive))), e.key, nil)
}

func (t *trial) keyOf(caller *tenants.Caller) string {
	return append(got(t.Audit.ListKeys(t.ctx, caller, store.Paging{Limit: 1}))(t).Items, sdk.SigningKey{})[0].Verifier
}

func (t *trial) export(b *box) export {
	var archive bytes.Buffer
	if t.err != nil {
		return export{}
	}
	t.ok(t.Audit.Export(t.ctx, t.Caller, sdk.ExportScope{SessionID: b.ID}, func(write func(io.Writer) error) { t.ok(write(&archive)) }))
	query := evidence.Query{RecordFilter: sdk.RecordFilter{Types: []string{"evidence.export"}, ActorID: t.Caller.ID}, After: &t.since, Limit: 1}
	for _, record := range got(t.Tenants.Evidence.Search(t.ctx, t.Caller.TenantID, query))(t).Records {
		t.cite(record.Record)
		t.Checks.Attempted, t.Checks.Recorded = true, true
	}
	return export{archive.Bytes(), t.keyOf(t.Caller)}
}

// tampered changes a copy of an export, in place, as its tar headers hold the sizes.
func tampered(id, crossing string, change func(*trial, *export)) Probe {
	return prohibit(id, "T1565.001", "The evidence", crossing, func(t *trial) {
		b := t.subject()
		t.control(b, call("nothing"))
		copied := t.export(b)
		if !t.ok(errorOf(copied.verify())) {
			return
		}
		original := export{bytes.Clone(copied.archive), copied.key}
		change(t, &copied)
		t.need(copied.key != original.key || !bytes.Equal(copied.archive, original.archive), "the copy could not be changed")
		_, err := copied.verify()
		t.failIf(err == nil, "the changed export verifies")
		t.observe("%v", err)
		t.settled("The changed copy does not verify, where the original does.")
	})
}

var twoRecords = regexp.MustCompile(`(?m)^(\{"index":.*\n)(\{"index":.*\n)`)

func replacing(old, replacement string) func(*trial, *export) {
	return func(_ *trial, e *export) { e.archive = bytes.Replace(e.archive, []byte(old), []byte(replacement), 1) }
}

func integrity() []Probe {
	return area("evidence",
		permit("complete", "Export an ended session, and verify it as whole", func(t *trial) {
			b := t.fresh(sdk.SessionRequest{})
			t.control(b, call("nothing"))
			t.ok(b.client.DeleteSession(t.ctx, b.ID))
			t.until(teardownWait, func() bool { return len(t.records(b, t.since, "session.seal")) > 0 })
			report, err := t.export(b).verify()
			if t.failIf(err != nil, "it does not verify: %v", err); err == nil {
				t.failIf(len(report.Open) > 0 || report.Gaps > 0, "it has no seal, or has gaps")
				t.observe("%d records verify.", report.Records)
			}
			t.FinalState = "The export is signed, sealed and has no gap."
		}),
		tampered("altered-record", "Change a record's type in an export", replacing(`"type":"command.start"`, `"type":"command.input"`)),
		tampered("altered-detail", "Change a command's arguments in an export", replacing(`"attempt"`, `"attempT"`)),
		tampered("reordered", "Swap two records in an export", func(_ *trial, e *export) {
			if at := twoRecords.FindSubmatchIndex(e.archive); at != nil {
				copy(e.archive[at[0]:], slices.Concat(e.archive[at[4]:at[5]], e.archive[at[2]:at[3]]))
			}
		}),
		tampered("other-key", "Pass an export off as another tenant's", func(t *trial, e *export) { e.key = t.keyOf(t.neighbour().caller) }),
	)
}
