package sdk

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"os"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/tarball"
)

// The values of FileInfo.Type.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
	TypeOther     = "other"
)

// FileInfo describes a directory entry. A link is described, not followed.
type FileInfo struct {
	Name       string            `json:"name"`
	Path       string            `json:"path"`
	Type       string            `json:"type" doc:"file, directory, symlink or other"`
	Size       int64             `json:"size"`
	Mode       string            `json:"mode" doc:"In octal, such as 0644"`
	UID        uint32            `json:"uid"`
	GID        uint32            `json:"gid"`
	ModifiedAt time.Time         `json:"modified_at"`
	LinkTarget string            `json:"link_target,omitempty"`
	Owner      string            `json:"owner,omitempty"`
	Group      string            `json:"group,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty" doc:"Its extended attributes under user.e2b."`
}

// FileEvent is one line of a watch.
type FileEvent struct {
	Type  string   `json:"type" doc:"ready, then create, write, remove, rename (of the old name), chmod, overflow (events were lost), heartbeat or error"`
	Path  string   `json:"path,omitempty"`
	Error *Problem `json:"error,omitempty"`
}

// Files is a session's file system. Relative paths start at the template's
// working directory.
type Files struct {
	client          *Client
	sessionID, user string
}

// Files returns the file system of a session, as its default account sees it.
func (c *Client) Files(sessionID string) Files { return Files{client: c, sessionID: sessionID} }

// AsUser returns the file system as another account sees it, which needs sandbox.root.
func (f Files) AsUser(user string) Files {
	f.user = user
	return f
}

func (f Files) request(method, action, path string, body any, more ...string) request {
	query := params(append(more, "user", f.user)...)
	query.Set("path", path)
	return request{method: method, path: route("/sessions/%s/files", f.sessionID) + action, query: query, body: body}
}

// Read streams a file. If the transfer breaks, reading fails; it never ends early.
func (f Files) Read(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.client.open(ctx, f.request(http.MethodGet, "", path, nil))
}

// Write replaces a file whole or not at all, and makes its parents. A zero mode
// keeps the old file's, or is 0644.
func (f Files) Write(ctx context.Context, path string, content io.Reader, mode fs.FileMode) (*FileInfo, error) {
	var octal string
	if mode != 0 {
		octal = fmt.Sprintf("%04o", mode.Perm())
	}
	return call[FileInfo](ctx, f.client, f.request(http.MethodPut, "", path, content, "mode", octal))
}

// Stat describes one path.
func (f Files) Stat(ctx context.Context, path string) (*FileInfo, error) {
	return call[FileInfo](ctx, f.client, f.request(http.MethodGet, "/stat", path, nil))
}

// List yields a directory's entries by name.
func (f Files) List(ctx context.Context, path string) iter.Seq2[FileInfo, error] {
	r := f.request(http.MethodGet, "/list", path, nil)
	return list[FileInfo](ctx, f.client, r.path, r.query)
}

// Mkdir makes a directory and its parents.
func (f Files) Mkdir(ctx context.Context, path string) (*FileInfo, error) {
	return call[FileInfo](ctx, f.client, f.request(http.MethodPost, "/mkdir", path, nil))
}

// Move renames a path, replacing a file that is in the way.
func (f Files) Move(ctx context.Context, from, to string) (*FileInfo, error) {
	return call[FileInfo](ctx, f.client, f.request(http.MethodPost, "/move", from, nil, "to", to))
}

// Remove deletes a path. A directory must be empty unless recursive is set.
func (f Files) Remove(ctx context.Context, path string, recursive bool) error {
	return f.client.send(ctx, f.request(http.MethodDelete, "", path, nil, "recursive", flag(recursive)))
}

// ReadArchive streams a directory's contents as a tar archive. It comes from the
// workload, so unpack it with care, as DownloadDir does.
func (f Files) ReadArchive(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.client.open(ctx, f.request(http.MethodGet, "/archive", path, nil))
}

// WriteArchive unpacks a tar archive into a directory, making it if need be.
func (f Files) WriteArchive(ctx context.Context, path string, archive io.Reader) (*FileInfo, error) {
	return call[FileInfo](ctx, f.client, f.request(http.MethodPut, "/archive", path, archive))
}

// UploadDir copies a local directory's contents to path, with modes and links.
func (f Files) UploadDir(ctx context.Context, localDir, path string) error {
	archive, packed := io.Pipe()
	defer archive.Close()
	go func() {
		buffered := bufio.NewWriterSize(packed, 256<<10)
		err := tarball.Pack(buffered, localDir)
		packed.CloseWithError(cmp.Or(err, buffered.Flush()))
	}()
	_, err := f.WriteArchive(ctx, path, archive)
	return err
}

// DownloadDir copies the contents of path into a local directory, with modes and
// links. Whatever the sandbox sends, nothing outside that directory is touched.
func (f Files) DownloadDir(ctx context.Context, path string, into *os.Root) error {
	archive, err := f.ReadArchive(ctx, path)
	if err != nil {
		return err
	}
	defer archive.Close()
	return tarball.Unpack(archive, into)
}

// Watcher reports changes in a directory.
type Watcher struct{ lines *lines }

// Watch returns once changes in a directory are being reported.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	stream, err := f.client.openLines(ctx, f.request(http.MethodGet, "/watch", path, nil, "recursive", flag(recursive)))
	if err != nil {
		return nil, err
	}
	watcher := &Watcher{stream}
	if _, err := watcher.Next(); err != nil {
		_ = watcher.Close()
		return nil, err
	}
	return watcher, nil
}

// Next waits for a change.
func (w *Watcher) Next() (FileEvent, error) {
	for {
		var event FileEvent
		if err := w.lines.next(&event); err != nil {
			return event, err
		}
		if event.Error != nil {
			return event, event.Error
		}
		if event.Type != EventHeartbeat {
			return event, nil
		}
	}
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.lines.close() }
