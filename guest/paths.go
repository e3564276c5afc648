package guest

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/tarball"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// fileRequest is a call on one path, made with one account's permissions.
type fileRequest struct {
	*http.Request
	path    string
	query   url.Values
	resolve func(string) string
}

func (a *agent) onPath(serve func(*wire.Response, fileRequest) error) wire.Handler {
	return func(w *wire.Response, r *http.Request) error {
		query := r.URL.Query()
		account, err := a.account(query.Get("user"))
		if err != nil {
			return err
		}
		resolve := func(path string) string { return a.resolvePath(path, account) }
		request := fileRequest{r, resolve(query.Get("path")), query, resolve}
		return explainFileError(account.do(func() error { return serve(w, request) }))
	}
}

func (a *agent) resolvePath(path string, who account) string {
	switch {
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	case path == "~" || strings.HasPrefix(path, "~/"):
		return filepath.Join(who.Home, path[1:])
	default:
		return filepath.Join(a.Workdir, path)
	}
}

var fileErrorCodes = []struct {
	cause error
	code  string
}{
	{tarball.ErrInvalid, wire.CodeInvalid},
	{io.ErrUnexpectedEOF, wire.CodeInvalid},
	{fs.ErrNotExist, wire.CodeFileNotFound},
	{fs.ErrPermission, wire.CodePermissionDenied},
	{unix.EROFS, wire.CodePermissionDenied},
	{fs.ErrExist, wire.CodeFileConflict},
	{unix.EBUSY, wire.CodeFileConflict},
	{unix.ENOSPC, wire.CodeDiskFull},
}

func explainFileError(err error) error {
	if wire.IsReported(err) || err == nil {
		return err
	}
	for _, known := range fileErrorCodes {
		if errors.Is(err, known.cause) {
			return wire.Errorf(known.code, "%v", err)
		}
	}
	// The rest are about the path too: a loop, a name too long, a file as a parent.
	return wire.Errorf(wire.CodeInvalid, "%v", err)
}
