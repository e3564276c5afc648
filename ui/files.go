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
		return len(file.Name) > maxName || len(file.LinkTarget) > maxPath || file.Name == ".." || strings.Contains(file.Name, "/")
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
