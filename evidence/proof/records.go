package proof

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// BadRecord is the first record of an export that does not hold.
type BadRecord struct {
	Index int64
	// Line is where in RecordsFile it is or should be, or 0.
	Line  int64
	Fault string
}

func (b *BadRecord) Error() string {
	if b.Line == 0 {
		return fmt.Sprintf("record %d: %s", b.Index, b.Fault)
	}
	return fmt.Sprintf("record %d (line %d of %s): %s", b.Index, b.Line, RecordsFile, b.Fault)
}

// reading is the state of one pass over the records.
type reading struct {
	*Report
	content []contentFile
	// missing holds the records that have no payload, and erased those that the log says so of.
	missing, erased []sdk.Span
	sessions        map[string]*sessionCount
	inScope         int64
	leaf            []byte
}

type sessionCount struct {
	records int64
	sealed  bool
}

func (a archive) checkRecords(report *Report) error {
	content, errContent := a.inventory()
	hashesFile, errHashes := a.open(HashesFile)
	recordsFile, errRecords := a.open(RecordsFile)
	if err := cmp.Or(errHashes, errRecords); err != nil {
		return err
	}
	r := &reading{Report: report, content: content, sessions: map[string]*sessionCount{}}
	hashes, records := lines(hashesFile), lines(recordsFile)
	for index, line := int64(0), int64(0); hashes.Scan(); {
		level, hash, exported, _ := parseHash(hashes.Bytes()) // checkHashes has read them
		if exported {
			line++
			fault := "it is missing; the file ends before it"
			if records.Scan() {
				fault = r.check(index, hash, records.Bytes())
			}
			if fault != "" {
				return errors.Join(&BadRecord{index, line, fault}, errContent)
			}
		}
		if !exported && !report.partial() {
			return &BadRecord{Index: index, Fault: "it is in the tree, but missing from the database that was exported"}
		}
		index += 1 << level
	}
	if records.Scan() {
		return fmt.Errorf("line %d of %s is not in the log", report.Records+1, RecordsFile)
	}
	return cmp.Or(hashes.Err(), records.Err(), errContent, r.finish())
}

// check returns what is wrong with the line, if anything is.
func (r *reading) check(index int64, hash tlog.Hash, line []byte) (fault string) {
	var payload []byte
	r.leaf, payload = part(r.leaf[:0], line)
	switch {
	case tlog.RecordHash(r.leaf) != hash:
		var claimed struct{ Index *int64 }
		if json.Unmarshal(line, &claimed) == nil && claimed.Index != nil && *claimed.Index != index {
			return fmt.Sprintf("it was dropped or moved; record %d is in its place", *claimed.Index)
		}
		return "it was altered"
	case payload == nil:
		r.missing = Extend(r.missing, index)
		r.Erased++
	case !payloadMatches(r.leaf, payload):
		return "its payload was altered"
	}
	return cmp.Or(r.checkContent(index, payload), r.account())
}

// Extend adds an index to spans that all end before it.
func Extend(spans []sdk.Span, index int64) []sdk.Span {
	if last := len(spans) - 1; last >= 0 && spans[last].Last == index-1 {
		spans[last].Last = index
		return spans
	}
	return append(spans, sdk.Span{First: index, Last: index})
}

func (r *reading) checkContent(index int64, payload []byte) (fault string) {
	content, err := contentOf(payload)
	var files [][sha256.Size]byte
	for len(r.content) > 0 && r.content[0].index <= index {
		if r.content[0].index < index {
			return fmt.Sprintf("%s%d, before it, belongs to no record", ContentDir, r.content[0].index)
		}
		files, r.content = append(files, r.content[0].digest), r.content[1:]
	}
	switch {
	case err != nil:
		return "its payload is malformed"
	case content == nil && len(files) > 0:
		return "the export holds content that it never had"
	case content == nil:
		return ""
	case len(files) == 0:
		return "its content is missing"
	case len(files) > 1 || content.Digest != "sha256:"+hex.EncodeToString(files[0][:]):
		return "its content was altered or swapped"
	default:
		return ""
	}
}

// account takes in a leaf that is known to be genuine. A whole log needs little
// of that, since nothing can be missing from it.
func (r *reading) account() (fault string) {
	hasType := func(kind string) bool { return bytes.Contains(r.leaf, []byte(`"type":"`+kind+`"`)) }
	if hasType("gap") {
		r.Gaps++
	}
	if !r.partial() && !hasType(sdk.RecordErase) {
		return ""
	}
	var record sdk.Record
	if json.Unmarshal(r.leaf, &record) != nil {
		return "it is malformed"
	}
	if record.Type == sdk.RecordErase {
		r.erased = append(r.erased, record.Erases...)
		return ""
	}
	if cmp.Or(r.SessionID, record.SessionID) != record.SessionID || cmp.Or(r.TaskID, record.TaskID) != record.TaskID {
		return "it is not of the exported session or task"
	}
	if r.inScope++; record.SessionID == "" {
		return ""
	}
	count := cmp.Or(r.sessions[record.SessionID], &sessionCount{})
	r.sessions[record.SessionID] = count
	if count.records++; record.Sequence != count.records {
		return fmt.Sprintf("it is number %d of its session, and number %d is missing", record.Sequence, count.records)
	}
	count.sealed = count.sealed || (record.Type == sdk.RecordSessionSeal && record.Count == count.records)
	return ""
}

func (r *reading) finish() error {
	if len(r.content) > 0 {
		return fmt.Errorf("%s%d belongs to no record", ContentDir, r.content[0].index)
	}
	if r.partial() && (r.inScope != r.Counted || r.Counted == 0) {
		return fmt.Errorf("it holds %d records of the session or task, and the log counted %d: they were hidden in the database", r.inScope, r.Counted)
	}
	for _, id := range slices.Sorted(maps.Keys(r.sessions)) {
		if !r.sessions[id].sealed {
			r.Open = append(r.Open, id)
		}
	}
	slices.SortFunc(r.erased, func(a, b sdk.Span) int { return cmp.Compare(a.First, b.First) })
	for _, span := range r.missing {
		for span.First <= span.Last {
			for len(r.erased) > 0 && r.erased[0].Last < span.First {
				r.erased = r.erased[1:]
			}
			if len(r.erased) == 0 || r.erased[0].First > span.First {
				return &BadRecord{Index: span.First, Fault: "its payload was removed, and the log records no erasure of it"}
			}
			span.First = r.erased[0].Last + 1
		}
	}
	return nil
}
