package sessions

import (
	"bytes"
	"encoding/json"
	"sync"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// maxTable is less than a line's limit, since a table is decoded into many small values.
const maxTable = 1 << 20

// display puts a cell's display frames together into events. Its bytes are the workload's.
type display struct {
	mu      sync.Mutex
	line    []byte
	skipped int64
	budget  *bufferBudget
}

// add returns an event at the end of each line: a gap, if the line was too long or malformed.
func (d *display) add(box *sandbox, piece []byte) (_ sdk.Event, whole bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.budget == nil {
		d.budget = box.service.buffers.open(box.TenantID)
	}
	if d.skipped > 0 || len(d.line)+len(piece) > wire.MaxDisplay || !d.budget.take(len(piece)) {
		d.skipped += int64(len(piece))
	} else {
		d.line = append(d.line, piece...)
	}
	if !bytes.HasSuffix(piece, []byte("\n")) {
		return sdk.Event{}, false
	}
	line, skipped := d.line, d.skipped
	if d.dropLocked(); skipped == 0 && d.budget.take(sentSize(line)) {
		if event := parseDisplay(line); event.Type != "" {
			return event, true
		}
	}
	return sdk.Event{Type: sdk.EventGap, Missing: int64(len(line)) + skipped}, true
}

// sentSize is about what a line costs until a door has sent it: three copies, in which a byte may be escaped as six.
func sentSize(line []byte) int {
	size := len(line)
	for _, b := range line {
		if b == '<' || b == '>' || b == '&' || b >= utf8.RuneSelf {
			size += 5
		}
	}
	return 3 * size
}

// settle gives back the budget of the last event, which has been sent.
func (d *display) settle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.line == nil && d.skipped == 0 {
		d.dropLocked()
	}
}

func (d *display) drop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropLocked()
}

func (d *display) dropLocked() {
	if d.line, d.skipped = nil, 0; d.budget != nil {
		d.budget.close()
	}
}

// parseDisplay returns an event with no type if the line is none.
func parseDisplay(line []byte) sdk.Event {
	var shown struct {
		ExecutionCount int64 `json:"execution_count"`
		Exception      *sdk.CellException
		Result         *struct {
			sdk.RichResult
			Table json.RawMessage `json:"table"`
		}
	}
	switch err := json.Unmarshal(bytes.ToValidUTF8(line, []byte("\ufffd")), &shown); {
	case err != nil:
	case shown.Result != nil:
		result, table := shown.Result.RichResult, new(sdk.Table)
		decoder := json.NewDecoder(bytes.NewReader(shown.Result.Table))
		decoder.UseNumber() // or large integers would be rounded
		if len(shown.Result.Table) <= maxTable && decoder.Decode(table) == nil && table.Columns != nil && table.Rows != nil {
			result.Table = table
		}
		return sdk.Event{Type: sdk.EventResult, Result: &result}
	case shown.Exception != nil:
		return sdk.Event{Type: sdk.EventException, Exception: shown.Exception}
	case shown.ExecutionCount > 0:
		return sdk.Event{Type: sdk.EventCell, ExecutionCount: shown.ExecutionCount}
	}
	return sdk.Event{}
}
