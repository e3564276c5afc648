package sessions

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// FileRef names a path in a sandbox. Only the guest ever resolves it.
type FileRef struct {
	SessionID string `path:"id"`
	Path      string `query:"path" required:"true" doc:"Absolute, or relative to the template's working directory"`
	User      string `query:"user" maxLength:"256" doc:"Whose permissions apply. Any but the template's user needs sandbox.root."`
}

// Content says whether a transfer is one file or a directory's tar archive.
type Content string

// The kinds of Content.
const (
	File    Content = ""
	Archive Content = "/archive"
)

// fileCall is a call on the guest agent, ready to be made.
type fileCall struct {
	*sandbox
	target string
	detail sdk.FileCall
}

// fileRecords names the record of each call, by its method and action.
var fileRecords = map[string]string{
	"GET": "file.read", "GET/archive": "file.read", "GET/stat": "file.stat", "GET/list": "file.list", "GET/watch": "file.watch",
	"PUT": sdk.RecordFileWrite, "PUT/archive": sdk.RecordFileWrite,
	"POST/mkdir": sdk.RecordFileMkdir, "POST/move": sdk.RecordFileMove, "DELETE": sdk.RecordFileRemove,
}

func (s *Service) prepareFileCall(ctx context.Context, caller *tenants.Caller, ref FileRef, method, action string, query url.Values) (fileCall, error) {
	if err := checkPath("path", ref.Path); err != nil {
		return fileCall{}, err
	}
	needs := sdk.ActionFilesWrite
	if method == http.MethodGet {
		needs = sdk.ActionFilesRead
	}
	box, err := s.findAndReach(ctx, caller, needs, ref.SessionID)
	if err != nil {
		return fileCall{}, err
	}
	all := url.Values{"path": {ref.Path}, "user": {ref.User}}
	maps.Copy(all, query)
	detail := sdk.FileCall{
		Path: ref.Path, To: query.Get("to"), User: ref.User, Mode: query.Get("mode"), Archive: action == string(Archive), Recursive: query.Has("recursive"),
	}
	return fileCall{box, box.agentPath("/files" + action + "?" + all.Encode()), detail}, s.allow(ctx, caller, box.session, fileRecords[method+action], detail)
}

func callOnFile[Reply any](ctx context.Context, s *Service, caller *tenants.Caller, ref FileRef, method, action string, query url.Values) (*Reply, error) {
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	call, err := s.prepareFileCall(ctx, caller, ref, method, action, query)
	if err != nil {
		return nil, err
	}
	reply, limit := new(Reply), int64(wire.MaxAnswer)
	if _, long := any(reply).(*listing); long {
		limit = wire.MaxListing
	}
	return reply, call.explain(ctx, call.worker.Ask(ctx, method, call.target, nil, reply, limit))
}

func recursion(recursive bool) url.Values {
	if recursive {
		return url.Values{"recursive": {"true"}}
	}
	return nil
}

// Stat describes one path.
func (s *Service) Stat(ctx context.Context, caller *tenants.Caller, ref FileRef) (*sdk.FileInfo, error) {
	info, err := callOnFile[wire.FileInfo](ctx, s, caller, ref, http.MethodGet, "/stat", nil)
	return (*sdk.FileInfo)(info), err
}

// Mkdir makes a directory and its parents.
func (s *Service) Mkdir(ctx context.Context, caller *tenants.Caller, ref FileRef) (*sdk.FileInfo, error) {
	info, err := callOnFile[wire.FileInfo](ctx, s, caller, ref, http.MethodPost, "/mkdir", nil)
	return (*sdk.FileInfo)(info), err
}

// Move renames a path.
func (s *Service) Move(ctx context.Context, caller *tenants.Caller, ref FileRef, to string) (*sdk.FileInfo, error) {
	if err := checkPath("to", to); err != nil {
		return nil, err
	}
	info, err := callOnFile[wire.FileInfo](ctx, s, caller, ref, http.MethodPost, "/move", url.Values{"to": {to}})
	return (*sdk.FileInfo)(info), err
}

// Remove deletes a path.
func (s *Service) Remove(ctx context.Context, caller *tenants.Caller, ref FileRef, recursive bool) error {
	_, err := callOnFile[struct{}](ctx, s, caller, ref, http.MethodDelete, "", recursion(recursive))
	return err
}

// listing is a wire.FileList that cannot grow: decoding drops what does not fit.
type listing struct {
	Items      [store.MaxPage]*wire.FileInfo `json:"items"`
	NextCursor string                        `json:"next_cursor"`
}

// ListDirectory returns a page of a directory's entries.
func (s *Service) ListDirectory(ctx context.Context, caller *tenants.Caller, ref FileRef, paging store.Paging) (*sdk.Page[sdk.FileInfo], error) {
	listed, err := callOnFile[listing](ctx, s, caller, ref, http.MethodGet, "/list",
		url.Values{"cursor": {paging.Cursor}, "limit": {strconv.Itoa(paging.Limit)}})
	if err != nil {
		return nil, err
	}
	page := &sdk.Page[sdk.FileInfo]{Items: []sdk.FileInfo{}, NextCursor: listed.NextCursor}
	for _, info := range listed.Items[:paging.Limit] {
		if info != nil {
			page.Items = append(page.Items, sdk.FileInfo(*info))
		}
	}
	return page, nil
}

// Watcher is a stream of changes in a directory.
type Watcher struct {
	io.Closer
	ctx   context.Context
	box   *sandbox
	lines *bufio.Scanner
}

// Watch reports changes in a directory until ctx ends.
func (s *Service) Watch(ctx context.Context, caller *tenants.Caller, ref FileRef, recursive bool) (*Watcher, error) {
	call, err := s.prepareFileCall(ctx, caller, ref, http.MethodGet, "/watch", recursion(recursive))
	if err != nil {
		return nil, err
	}
	body, err := call.worker.Open(ctx, http.MethodGet, call.target, nil)
	if err != nil {
		return nil, call.explain(ctx, err)
	}
	return &Watcher{body, ctx, call.sandbox, bufio.NewScanner(body)}, nil
}

// Next waits for a change.
func (w *Watcher) Next() (sdk.FileEvent, error) {
	var event wire.FileEvent
	if !w.lines.Scan() {
		return sdk.FileEvent{}, w.box.explain(w.ctx, wire.ErrCutShort)
	}
	if err := json.Unmarshal(w.lines.Bytes(), &event); err != nil {
		return sdk.FileEvent{}, problem.New(sdk.CodeSandboxError, "the sandbox's agent sent a malformed event")
	}
	return sdk.FileEvent{Type: event.Type, Path: event.Path}, nil
}
