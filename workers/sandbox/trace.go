package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/workers/trace"
)

// TraceSocket is where a sandbox's kernel trace goes. Something must listen there
// before Create or Adopt.
func (r *Runtime) TraceSocket(id string) string { return filepath.Join(r.layout.Run, id+".trace") }

func (r *Runtime) traceConfigPath(id string) string { return filepath.Join(r.dir(id), "trace.json") }

func (r *Runtime) writeTraceConfig(id string) error {
	encoded, err := json.Marshal(map[string]any{"trace_session": trace.Session(r.TraceSocket(id))})
	return cmp.Or(err, os.WriteFile(r.traceConfigPath(id), encoded, 0o600))
}

// retrace connects a sandbox to a new sink. gVisor does not do so by itself.
func (r *Runtime) retrace(ctx context.Context, name Name) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	session, err := json.Marshal(trace.Session(r.TraceSocket(name.ID)))
	if err != nil {
		return err
	}
	cmd := r.runsc(ctx, name, "trace", "create", "--force", "--config", "/dev/stdin")
	cmd.Stdin = bytes.NewReader(session)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("resume the trace: %w: %s", err, output)
	}
	return nil
}
