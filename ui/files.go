package ui

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const maxName, maxPath = 255, 4096

func (v *visit) files() templ.Component {
	s := v.session()
	// Not field: a name may end in a space.
	directory := path.Clean("/" + cmp.Or(v.r.FormValue("path"), "/home/user"))
	if v.ok(v.caller.Require(sdk.ActionFilesRead)) && len(directory) > maxPath {
		v.ok(problem.Invalid("path", "is over %d bytes", maxPath))
	}
	if v.err != nil || s.State != sdk.StateRunning {
		return v.filesPage(s, directory, nil, nil)
	}
	page, err := v.Sessions.ListDirectory(v.ctx, v.caller, sessions.FileRef{SessionID: s.ID, Path: directory}, store.Paging{Cursor: v.field("cursor"), Limit: 200})
	if err != nil {
		return v.filesPage(s, directory, nil, v.Door.Explain(v.ctx, err))
	}
	// Only a guest that lies reports these, and their links would lead elsewhere.
	page.Items = slices.DeleteFunc(page.Items, func(file sdk.FileInfo) bool {
		return len(file.Name) > maxName || len(file.LinkTarget) > maxPath || file.Name == ".." || file.Name == "." || file.Name == "" || strings.Contains(file.Name, "/")
	})
	return v.filesPage(s, directory, page, nil)
}

// ancestors returns the paths of the root and of the last few directories down to this one.
func ancestors(directory string) (paths []string) {
	for ; directory != "/" && len(paths) < 12; directory = path.Dir(directory) {
		paths = slices.Insert(paths, 0, directory)
	}
	return slices.Insert(paths, 0, "/")
}

// fileAt takes a name as it was typed, in the directory that the page shows unless it is absolute.
func (v *visit) fileAt(field, name string) sessions.FileRef {
	if name == "" {
		v.ok(problem.Invalid(field, "is empty"))
	} else if !path.IsAbs(name) {
		name = path.Join("/", v.r.FormValue("path"), name)
	}
	return sessions.FileRef{SessionID: v.id(), Path: name}
}

func (v *visit) uploadFile() templ.Component {
	upload := sessions.Upload{Content: sessions.File, Body: v.file("file"), Size: -1}
	if v.err != nil {
		return nil
	}
	name := v.upload.FileName()
	if v.field("unpack") != "" {
		upload.Content, name = sessions.Archive, "."
	}
	got(v.Sessions.Upload(v.ctx, v.caller, v.fileAt("file", name), upload))(v)
	return v.then()
}

func (v *visit) makeDirectory() templ.Component {
	if ref := v.fileAt("name", v.r.FormValue("name")); v.err == nil {
		got(v.Sessions.Mkdir(v.ctx, v.caller, ref))(v)
	}
	return v.then()
}

func (v *visit) moveFile() templ.Component {
	if from, to := v.fileAt("from", v.r.FormValue("from")), v.fileAt("to", v.r.FormValue("to")); v.err == nil {
		got(v.Sessions.Move(v.ctx, v.caller, from, to.Path))(v)
	}
	return v.then()
}

func (v *visit) removeFile() templ.Component {
	v.ok(v.Sessions.Remove(v.ctx, v.caller, sessions.FileRef{SessionID: v.id(), Path: v.r.FormValue("path")}, v.field("recursive") != ""))
	return v.then()
}

func (v *visit) keepArtifact() templ.Component {
	if request := (sdk.ArtifactRequest{Path: v.r.FormValue("path"), Archive: v.field("archive") != ""}); v.valid(request) {
		got(v.Sessions.CreateArtifact(v.ctx, v.caller, v.id(), request, ""))(v)
	}
	return v.then("sessions", v.id(), "artifacts")
}

func (v *visit) artifacts() templ.Component {
	return v.artifactsPage(v.session(), got(v.Sessions.ListArtifacts(v.ctx, v.caller, sdk.ArtifactFilter{SessionID: v.id()}, v.paging()))(v))
}

func (v *visit) eraseArtifact() templ.Component {
	v.ok(v.Sessions.DeleteArtifact(v.ctx, v.caller, v.id()))
	return v.then()
}
