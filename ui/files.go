package ui

import (
	"cmp"
	"path"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

func (v *visit) files() templ.Component {
	s := v.session()
	// Not field: a name may end in a space.
	directory := path.Clean("/" + cmp.Or(v.r.FormValue("path"), "/home/user"))
	if v.err != nil || s.State != sdk.StateRunning {
		return v.filesPage(s, directory, nil, nil)
	}
	page, err := v.Sessions.ListDirectory(v.ctx, v.caller, sessions.FileRef{SessionID: s.ID, Path: directory}, store.Paging{Cursor: v.field("cursor"), Limit: 200})
	if err != nil {
		return v.filesPage(s, directory, nil, v.Explain(v.ctx, err))
	}
	return v.filesPage(s, directory, page, nil)
}

// ancestors returns the path of each directory from the root down to this one.
func ancestors(directory string) []string {
	if directory == "/" {
		return []string{"/"}
	}
	return append(ancestors(path.Dir(directory)), directory)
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
