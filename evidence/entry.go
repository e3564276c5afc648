package evidence

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bulkhead-sandbox/bulkhead/evidence/detect"
	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// entry is a draft with all the work done that does not need its place in the
// tree. That keeps the sequencer, which only one can be, short.
type entry struct {
	// drill is 1 or 0.
	happened, count, drill                     int64
	kind, source, outcome                      string
	sessionID, taskID, actorID                 string
	destination, secret, policy, image, blobID string
	// hits names the detections that it matches, with spaces between.
	hits string
	// fields is its leaf, but for the numbers.
	fields, payload, inline string

	// index is set by the sequencer.
	index int64
}

func newEntry(d Draft) (entry, error) {
	d.Salt = rand.Text()
	fields, payload, err := proof.Split(d.Record)
	var hits []string
	for _, rule := range detect.Match(d.Record) {
		hits = append(hits, rule.Name)
	}
	return entry{
		happened: d.Time.UnixMicro(), count: d.Count, drill: map[bool]int64{true: 1}[d.Drill], kind: d.Type, source: d.Source, outcome: d.Outcome,
		sessionID: d.SessionID, taskID: d.TaskID, actorID: cmp.Or(d.Actor, &sdk.Actor{}).ID,
		destination: d.Destination, secret: d.Secret, policy: d.Policy, image: d.Image, blobID: d.BlobID,
		hits: strings.Join(hits, " "), fields: string(fields), payload: string(payload), inline: string(d.Inline),
	}, err
}

// texts is the order in which an entry is stored, after its numbers.
func (e *entry) texts() [15]*string {
	return [...]*string{
		&e.kind, &e.source, &e.outcome, &e.sessionID, &e.taskID, &e.actorID, &e.destination, &e.secret, &e.policy, &e.image, &e.blobID,
		&e.hits, &e.fields, &e.payload, &e.inline,
	}
}

func (e *entry) append(buffer []byte) []byte {
	for _, number := range []int64{e.happened, e.count, e.drill} {
		buffer = protowire.AppendVarint(buffer, uint64(number))
	}
	for _, text := range e.texts() {
		buffer = protowire.AppendString(buffer, *text)
	}
	return buffer
}

// decodeEntries returns nil if the text is not whole entries.
func decodeEntries(encoded []byte) (entries []entry) {
	for len(encoded) > 0 {
		var e entry
		for _, number := range []*int64{&e.happened, &e.count, &e.drill} {
			value, n := protowire.ConsumeVarint(encoded)
			*number, encoded = int64(value), encoded[max(n, 0):]
		}
		for _, text := range e.texts() {
			var n int
			if *text, n = protowire.ConsumeString(encoded); n < 0 {
				return nil
			}
			encoded = encoded[n:]
		}
		entries = append(entries, e)
	}
	return entries
}

// Batch is drafts that are ready to be written.
type Batch struct {
	encoded []byte
	blobIDs []string
	err     error
}

// Prepare is the part of Append that needs no transaction, and so need not hold one up.
func Prepare(drafts ...Draft) (b Batch) {
	b.encoded = slices.Grow(b.encoded, 640*len(drafts))
	for _, draft := range drafts {
		e, err := newEntry(draft)
		if b.encoded, b.err = e.append(b.encoded), cmp.Or(b.err, err); draft.BlobID != "" {
			b.blobIDs = append(b.blobIDs, draft.BlobID)
		}
	}
	return b
}
