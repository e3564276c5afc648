package sessions

import (
	"encoding/base64"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// collect reads to the end, and keeps the start of each of the two outputs.
func (s *Stream) collect(encoding string) (*sdk.ExecResult, error) {
	result, err := s.collectAll(encoding)
	if err != nil {
		return nil, err
	}
	return &result.ExecResult, nil
}

// maxResults bounds a buffered cell's results, which have as many bytes as each output.
const maxResults = 1000

// collectAll keeps what a cell displays too.
func (s *Stream) collectAll(encoding string) (*sdk.CodeResult, error) {
	defer s.Close()
	result, displayed := &sdk.CodeResult{Results: []sdk.RichResult{}}, 0
	limit := int(s.box.Limits.OutputMiB) << 20
	budget := s.box.service.buffers.open(s.box.TenantID)
	defer budget.close()
	kept, cut, gap := map[string][]byte{}, map[string]bool{}, false
	for {
		before := s.position
		event, err := s.Next()
		if err != nil {
			return nil, err
		}
		switch size := int(s.position - before); event.Type {
		case sdk.EventCell:
			result.ExecutionCount = event.ExecutionCount
		case sdk.EventException:
			result.Exception = event.Exception
		case sdk.EventResult:
			if displayed += size; displayed > limit || len(result.Results) == maxResults || !budget.take(size*decodedWeight(event.Result)) {
				cut[event.Type] = true
			} else {
				result.Results = append(result.Results, *event.Result)
			}
		case sdk.EventExit:
			result.ExecResult = sdk.ExecResult{
				ProcessID: s.ProcessID, Exit: *event.Exit, Truncated: gap || len(cut) > 0,
				Stdout: encode(kept[sdk.EventStdout], encoding, gap || cut[sdk.EventStdout]),
				Stderr: encode(kept[sdk.EventStderr], encoding, gap || cut[sdk.EventStderr]),
			}
			return result, nil
		}
		if gap = gap || event.Type == sdk.EventGap; gap {
			continue
		}
		room := min(len(event.Data), limit-len(kept[event.Type]))
		if cut[event.Type] || !budget.take(room) {
			room = 0
		}
		if room < len(event.Data) {
			event.Data, cut[event.Type] = event.Data[:room], true
		}
		kept[event.Type] = append(kept[event.Type], event.Data...)
	}
}

// decodedWeight is about how much larger a result is in memory than as JSON.
func decodedWeight(result *sdk.RichResult) int {
	if result.Table != nil {
		return 16
	}
	return 1
}

func encode(output []byte, encoding string, cut bool) string {
	if encoding == sdk.EncodingBase64 {
		return base64.StdEncoding.EncodeToString(output)
	}
	if cut {
		output = text.WholeRunes(output) // one that was split is dropped, not shown as damaged
	}
	return string(output)
}

const (
	// tenantBuffers is the output that one tenant's buffered commands may hold in
	// this server's memory at once.
	tenantBuffers = 256 << 20
	// freeBuffer is always granted, so that ordinary commands are never cut short.
	freeBuffer = 64 << 10
)

type bufferBudgets struct {
	mu   sync.Mutex
	held map[string]int
}

// bufferBudget is one command's share.
type bufferBudget struct {
	all      *bufferBudgets
	tenantID string
	taken    int
}

func (b *bufferBudgets) open(tenantID string) *bufferBudget {
	return &bufferBudget{all: b, tenantID: tenantID}
}

func (b *bufferBudget) take(bytes int) bool {
	b.all.mu.Lock()
	defer b.all.mu.Unlock()
	if b.taken+bytes > freeBuffer && b.all.held[b.tenantID]+bytes > tenantBuffers {
		return false
	}
	if b.all.held == nil {
		b.all.held = map[string]int{}
	}
	b.taken += bytes
	b.all.held[b.tenantID] += bytes
	return true
}

func (b *bufferBudget) close() {
	b.take(-b.taken)
}
