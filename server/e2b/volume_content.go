package e2b

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

func volumeEntry(file sdk.FileInfo) (map[string]any, error) {
	kind := file.Type
	if kind == sdk.TypeOther {
		kind = "unknown"
	}
	return map[string]any{
		"name": file.Name, "path": cmp.Or(strings.TrimPrefix(file.Path, mountPoint), "/"), "type": kind, "size": file.Size, "mode": modeOf(file),
		"uid": file.UID, "gid": file.GID, "atime": file.ModifiedAt, "mtime": file.ModifiedAt, "ctime": file.ModifiedAt, "target": file.LinkTarget,
	}, nil
}

func (m mounted) stat() (any, error) {
	file, err := m.sessions.Stat(m.ctx, m.caller, m.ref)
	if err != nil {
		return nil, err
	}
	return volumeEntry(*file)
}

func (m mounted) read() (any, error) { return nil, m.download(m.ref) }

func (m mounted) remove() (any, error) {
	if m.ref.Path == mountPoint {
		return nil, problem.Invalid("path", "is the volume itself")
	}
	return nil, m.sessions.Remove(m.ctx, m.caller, m.ref, true)
}

func (m mounted) listEntries() (any, error) {
	depth, err := m.number("depth", 1)
	if err != nil {
		return nil, err
	}
	files, err := m.walk(m.ref, depth)
	if err != nil {
		return nil, err
	}
	return showAll(files, volumeEntry)
}

// ownership is what a path is to have. What is nil stays as it is.
type ownership struct{ UID, GID, Mode *uint32 }

func (m mounted) askedOwnership() (o ownership, _ error) {
	for name, field := range map[string]**uint32{"uid": &o.UID, "gid": &o.GID, "mode": &o.Mode} {
		if value, err := m.number(name, -1); err != nil || value > math.MaxUint32 {
			return o, problem.Invalid(name, "must be a whole number of 32 bits")
		} else if value >= 0 {
			*field = new(uint32(value))
		}
	}
	return o, nil
}

// apply returns the path as it then is.
func (m mounted) apply(o ownership) (any, error) {
	for _, change := range []struct {
		value           *uint32
		program, format string
	}{{o.UID, "chown", "%d"}, {o.GID, "chgrp", "%d"}, {o.Mode, "chmod", "%05o"}} {
		if change.value == nil {
			continue
		}
		result, err := m.sessions.Exec(m.ctx, m.caller, m.sessionID, sdk.ExecRequest{Argv: []string{change.program, fmt.Sprintf(change.format, *change.value), m.ref.Path}, User: "0"}, "")
		if err != nil {
			return nil, err
		} else if result.ExitCode != 0 {
			return nil, problem.Invalid("path", "%.300s", result.Stderr)
		}
	}
	return m.stat()
}

func (m mounted) change() (any, error) {
	var asked ownership
	if err := door.BufferJSON(m.w, m.r); err != nil {
		return nil, err
	} else if err := decode(m.r.Body, &asked); err != nil {
		return nil, err
	} else if _, err := m.stat(); err != nil {
		return nil, err
	}
	return m.apply(asked)
}

func (m mounted) write() (any, error) {
	asked, err := m.askedOwnership()
	if err == nil && m.r.URL.Query().Get("force") == "false" {
		err = m.requireAbsent(m.ref)
	}
	if err == nil {
		_, err = m.sessions.Upload(m.ctx, m.caller, m.ref, sessions.Upload{Body: door.PatientBody(m.w, m.r), Size: m.r.ContentLength})
	}
	if err != nil {
		return nil, err
	}
	return m.apply(asked)
}

// makeDirectory makes parents only with force.
func (m mounted) makeDirectory() (any, error) {
	asked, err := m.askedOwnership()
	if err == nil && m.r.URL.Query().Get("force") != "true" {
		_, err = m.sessions.Stat(m.ctx, m.caller, sessions.FileRef{SessionID: m.sessionID, Path: path.Dir(m.ref.Path)})
		err = cmp.Or(err, m.requireAbsent(m.ref))
	}
	if err == nil {
		_, err = m.sessions.Mkdir(m.ctx, m.caller, m.ref)
	}
	if err != nil {
		return nil, err
	}
	return m.apply(asked)
}
