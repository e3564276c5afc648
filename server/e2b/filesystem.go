package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type atPath struct{ Path string }

func (d *Door) fileRoutes() {
	const service = "filesystem.Filesystem/"
	d.inside("GET /files", func(c call) error { return c.download(c.queriedFile(c.r.URL.Query().Get("path"))) })
	d.inside("POST /files", call.receiveFiles)
	unary(d, service+"Stat", func(c call, asked atPath) (any, error) {
		return withEntry(c.sessions.Stat(c.ctx, c.caller, c.file(asked.Path)))
	})
	unary(d, service+"MakeDir", func(c call, asked atPath) (any, error) {
		if found, err := c.sessions.Stat(c.ctx, c.caller, c.file(asked.Path)); err == nil && found.Type == sdk.TypeDirectory {
			return nil, exists(found.Path)
		}
		return withEntry(c.sessions.Mkdir(c.ctx, c.caller, c.file(asked.Path)))
	})
	unary(d, service+"Move", func(c call, asked struct{ Source, Destination string }) (any, error) {
		return withEntry(c.sessions.Move(c.ctx, c.caller, c.file(asked.Source), fromHome(asked.Destination)))
	})
	unary(d, service+"Remove", func(c call, asked atPath) (any, error) {
		if asked.Path == "" {
			return nil, problem.Invalid("path", "is required")
		} else if err := c.sessions.Remove(c.ctx, c.caller, c.file(asked.Path), true); !sdk.HasCode(err, sdk.CodeFileNotFound) {
			return none{}, err
		}
		return none{}, nil
	})
	unary(d, service+"ListDir", func(c call, asked struct {
		atPath
		Depth int64
	}) (any, error) {
		files, err := c.walk(c.file(asked.Path), asked.Depth)
		if err != nil {
			return nil, err
		}
		entries, err := showAll(files, entryOf)
		return map[string]any{"entries": entries}, err
	})
	streaming(d, service+"WatchDir", call.watch)
}

func (c call) file(name string) sessions.FileRef {
	return sessions.FileRef{SessionID: c.sessionID, Path: fromHome(name), User: c.user()}
}

func exists(name string) error { return problem.New(sdk.CodeFileConflict, "%s exists already", name) }

func (c call) requireAbsent(ref sessions.FileRef) error {
	_, err := c.sessions.Stat(c.ctx, c.caller, ref)
	if sdk.HasCode(err, sdk.CodeFileNotFound) {
		return nil
	}
	return cmp.Or(err, exists(path.Base(ref.Path)))
}

// walk lists a directory, and those in it down to a depth. Each is a call of its own, and on the record.
func (c call) walk(top sessions.FileRef, depth int64) (all []sdk.FileInfo, _ error) {
	const maxDirectories, maxBytes = 1000, 16 << 20
	done, err := c.turns.Take(c.ctx, "walk "+c.caller.TenantID, 8)
	if err != nil {
		return nil, err
	}
	defer done()
	directories, size := 0, 0
	var visit func(sessions.FileRef, int64) error
	visit = func(ref sessions.FileRef, depth int64) error {
		if directories++; directories > maxDirectories {
			return problem.New(sdk.CodeTooLarge, "a listing covers at most %d directories; lower its depth", maxDirectories)
		}
		files, err := gather(func(paging store.Paging) (*sdk.Page[sdk.FileInfo], error) {
			page, err := c.sessions.ListDirectory(c.ctx, c.caller, ref, paging)
			if err != nil {
				return nil, err
			}
			// The guest chooses how long each entry is.
			if encoded, _ := json.Marshal(page.Items); size+len(encoded) <= maxBytes {
				size += len(encoded)
				return page, nil
			}
			return nil, problem.New(sdk.CodeTooLarge, "a listing is at most %d MiB", maxBytes>>20)
		})
		for i := 0; i < len(files) && err == nil; i++ {
			if all, ref.Path = append(all, files[i]), files[i].Path; len(all) > maxGathered {
				return tooMany()
			} else if depth > 1 && files[i].Type == sdk.TypeDirectory {
				err = visit(ref, depth-1)
			}
		}
		return err
	}
	err = visit(top, depth)
	return all, err
}

func modeOf(file sdk.FileInfo) uint64 {
	mode, _ := strconv.ParseUint(file.Mode, 8, 12)
	return mode
}

var fileTypes = map[string]struct{ name, letter string }{
	sdk.TypeFile: {"FILE_TYPE_FILE", "-"}, sdk.TypeDirectory: {"FILE_TYPE_DIRECTORY", "d"}, sdk.TypeSymlink: {"FILE_TYPE_SYMLINK", "L"},
}

func entryOf(file sdk.FileInfo) (map[string]any, error) {
	kind, mode := fileTypes[file.Type], fs.FileMode(modeOf(file)).Perm()
	entry := map[string]any{
		"name": file.Name, "path": file.Path, "type": cmp.Or(kind.name, "FILE_TYPE_UNSPECIFIED"), "size": strconv.FormatInt(file.Size, 10),
		"mode": mode, "permissions": cmp.Or(kind.letter, "?") + mode.String()[1:], "modifiedTime": file.ModifiedAt, "metadata": file.Metadata,
		"owner": cmp.Or(file.Owner, fmt.Sprint(file.UID)), "group": cmp.Or(file.Group, fmt.Sprint(file.GID)),
	}
	if file.LinkTarget != "" {
		entry["symlinkTarget"] = file.LinkTarget
	}
	return entry, nil
}

func withEntry(file *sdk.FileInfo, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	entry, err := entryOf(*file)
	return map[string]any{"entry": entry}, err
}

func (c call) watch(asked struct {
	atPath
	// No mount is a network's, so there is nothing for AllowNetworkMounts to allow.
	Recursive, IncludeEntry, AllowNetworkMounts bool
}) (*feed, error) {
	top, err := c.sessions.Stat(c.ctx, c.caller, c.file(asked.Path))
	if err != nil {
		return nil, err
	}
	watcher, err := c.sessions.Watch(c.ctx, c.caller, c.file(top.Path), asked.Recursive)
	if err != nil {
		return nil, err
	} else if _, err := watcher.Next(); err != nil {
		_ = watcher.Close()
		return nil, err
	}
	return &feed{
		first: map[string]none{"start": {}}, keepalive: map[string]none{"keepalive": {}}, close: func() { _ = watcher.Close() },
		next: func() (any, error) {
			change, err := watcher.Next()
			if err != nil || !slices.Contains([]string{"create", "write", "remove", "rename", "chmod"}, change.Type) {
				return nil, cmp.Or(err, error(problem.New(sdk.CodeSandboxBusy, "changes came too fast, and some were lost")))
			}
			event := map[string]any{"name": strings.TrimPrefix(strings.TrimPrefix(change.Path, top.Path), "/"), "type": "EVENT_TYPE_" + strings.ToUpper(change.Type)}
			// Each entry is a record, which the workload must not be able to cause faster than its caller could.
			if asked.IncludeEntry && change.Type != "remove" && change.Type != "rename" && c.Tenants.CountRequest(c.ctx, c.caller) == nil {
				if file, err := c.sessions.Stat(c.ctx, c.caller, c.file(change.Path)); err == nil {
					event["entry"], _ = entryOf(*file)
				}
			}
			return map[string]any{"filesystem": event}, nil
		},
	}, nil
}
