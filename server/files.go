package server

import (
	"context"
	"net/http"
	"path"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	filesPath = "/v1/sessions/{id}/files"
	tarType   = "application/x-tar"
)

type recursiveInput struct {
	sessions.FileRef
	Recursive bool `query:"recursive"`
}

func (s *Server) fileRoutes() {
	restRoute(s, route{pattern: "GET " + filesPath + "/stat", id: "stat-file", summary: "Describe a path, without following a link"},
		func(ctx context.Context, caller *tenants.Caller, in *sessions.FileRef) (*sdk.FileInfo, error) {
			return s.Sessions.Stat(ctx, caller, *in)
		})

	restRoute(s, route{pattern: "GET " + filesPath + "/list", id: "list-directory", summary: "List a directory by name"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sessions.FileRef
			store.Paging
		}) (*sdk.Page[sdk.FileInfo], error) {
			return s.Sessions.ListDirectory(ctx, caller, in.FileRef, in.Paging)
		})

	restRoute(s, route{pattern: "POST " + filesPath + "/mkdir", id: "make-directory", summary: "Make a directory and its parents"},
		func(ctx context.Context, caller *tenants.Caller, in *sessions.FileRef) (*sdk.FileInfo, error) {
			return s.Sessions.Mkdir(ctx, caller, *in)
		})

	restRoute(s, route{pattern: "POST " + filesPath + "/move", id: "move-file", summary: "Rename a path"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sessions.FileRef
			To string `query:"to" required:"true"`
		}) (*sdk.FileInfo, error) {
			return s.Sessions.Move(ctx, caller, in.FileRef, in.To)
		})

	emptyRoute(s, route{pattern: "DELETE " + filesPath, id: "remove-file", summary: "Remove a path"},
		func(ctx context.Context, caller *tenants.Caller, in *recursiveInput) error {
			return s.Sessions.Remove(ctx, caller, in.FileRef, in.Recursive)
		})

	streamRoute(s, route{
		pattern: "GET " + filesPath + "/watch", id: "watch-directory", gives: content[sdk.FileEvent](s, linesType),
		summary: "Stream the changes in a directory", description: "One JSON event a line. Changes after the ready event are reported.",
	}, watchDirectory)

	s.transferRoutes()
}

func (s *Server) transferRoutes() {
	fileInfo := content[sdk.FileInfo](s, "application/json")

	streamRoute(s, route{pattern: "GET " + filesPath, id: "read-file", summary: "Read a file", gives: binary(bytesType)},
		func(x exchange, in *sessions.FileRef) error {
			return x.download(*in, sessions.File, bytesType, path.Base(in.Path))
		})

	streamRoute(s, route{
		pattern: "PUT " + filesPath, id: "write-file", takes: binary(bytesType), gives: fileInfo,
		summary: "Write a file", description: "Makes its parents. The file is replaced whole or not at all.",
	}, func(x exchange, in *struct {
		sessions.FileRef
		Mode string `query:"mode" pattern:"^0?[0-7]{3}$" patternDescription:"octal permissions such as 0755" doc:"Default: the old file's, or 0644"`
	}) error {
		return x.upload(in.FileRef, sessions.Upload{Content: sessions.File, Mode: in.Mode})
	})

	streamRoute(s, route{pattern: "GET " + filesPath + "/archive", id: "read-archive", summary: "Read a directory as tar", gives: binary(tarType)},
		func(x exchange, in *sessions.FileRef) error {
			return x.download(*in, sessions.Archive, tarType, path.Base(in.Path)+".tar")
		})

	streamRoute(s, route{
		pattern: "PUT " + filesPath + "/archive", id: "write-archive", takes: binary(tarType), gives: fileInfo,
		summary: "Unpack a tar into a directory", description: "Keeps modes and links. Each file is replaced whole or not at all.",
	}, func(x exchange, in *sessions.FileRef) error {
		return x.upload(*in, sessions.Upload{Content: sessions.Archive})
	})
}

func (x exchange) download(ref sessions.FileRef, content sessions.Content, mediaType, name string) error {
	body, err := x.Sessions.Download(x.ctx, x.caller, ref, content)
	return x.sendBody(body, err, mediaType, name)
}

func (x exchange) upload(ref sessions.FileRef, upload sessions.Upload) error {
	upload.Body, upload.Size = door.PatientBody(x.w, x.r), x.r.ContentLength
	info, err := x.Sessions.Upload(x.ctx, x.caller, ref, upload)
	if err != nil {
		return err
	}
	door.WriteJSON(x.w, http.StatusOK, info)
	return nil
}

func watchDirectory(x exchange, in *recursiveInput) error {
	watcher, err := x.Sessions.Watch(x.ctx, x.caller, in.FileRef, in.Recursive)
	if err != nil {
		return err
	}
	defer watcher.Close()
	_ = door.WithHeartbeats(beginLines[sdk.FileEvent](x.w), sdk.FileEvent{Type: sdk.EventHeartbeat}, func() (sdk.FileEvent, bool) {
		event, err := watcher.Next()
		if err != nil {
			return sdk.FileEvent{Type: sdk.EventError, Error: x.door.Explain(x.ctx, err)}, true
		}
		return event, false
	})
	return nil
}
