package process

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// savedName holds when the commands were saved, from which their timeouts go on.
const savedName = "saved.json"

// Save copies what Load needs of the commands in a paused sandbox, and returns their IDs.
func (t *Table) Save(dir string) (ids []string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, _ := json.Marshal(time.Now())
	err = cmp.Or(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, savedName), now, 0o600))
	for id, p := range t.byID {
		// A log can still grow by what was on its way. Whatever is cut off, the guest sends again.
		p.log.mu.Lock()
		if p.log.outcome == nil {
			ids, err = append(ids, id), cmp.Or(err, os.CopyFS(filepath.Join(dir, id), os.DirFS(p.dir())))
		}
		p.log.mu.Unlock()
	}
	return ids, err
}

// Load puts what Save wrote where a Table's Resume finds it.
func Load(from, dir string) error {
	var saved time.Time
	encoded, err := os.ReadFile(filepath.Join(from, savedName))
	if err := cmp.Or(err, json.Unmarshal(encoded, &saved), os.CopyFS(dir, os.DirFS(from)), os.Remove(filepath.Join(dir, savedName))); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		p := &process{table: &Table{Config: Config{Dir: dir}}, id: entry.Name()}
		encoded, failed := os.ReadFile(p.recordPath())
		if failed == nil && json.Unmarshal(encoded, &p.record) == nil {
			if p.Started = p.Started.Add(time.Since(saved)); !p.Deadline.IsZero() {
				p.Deadline = p.Deadline.Add(time.Since(saved))
			}
			failed = p.save()
		}
		if !errors.Is(failed, fs.ErrNotExist) {
			err = cmp.Or(err, failed)
		}
	}
	return err
}

// Try runs a command that nobody follows, and returns its status and the start of its output.
func (t *Table) Try(ctx context.Context, request wire.StartProcess) (code int32, output string, _ error) {
	p := &process{table: t, id: request.ID, following: ctx}
	stream, _, err := p.openStream(http.MethodPost, "/processes", request)
	if err != nil {
		return 0, "", wire.FromGuest(err)
	}
	defer p.callAgent(http.MethodDelete, "", nil)
	defer stream.Close()
	for frames := bufio.NewReader(stream); ; {
		frame, err := wire.ReadFrame(frames)
		if err != nil {
			return 0, output, err
		} else if frame.Kind == wire.FrameEnd {
			exit, err := p.readExit(frame)
			return exit.Code, output, err
		} else if len(output) < 512 && frame.Kind != wire.FrameGap {
			output += string(frame.Payload)
		}
	}
}
