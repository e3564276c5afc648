package guest

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// names are the sandbox's users and groups by number.
type names struct{ users, groups map[int]string }

func readNames() names {
	n := names{map[int]string{}, map[int]string{}}
	users, _ := user.ParsePasswdFile("/etc/passwd")
	groups, _ := user.ParseGroupFile("/etc/group")
	for _, u := range slices.Backward(users) {
		n.users[u.Uid] = u.Name
	}
	for _, g := range slices.Backward(groups) {
		n.groups[g.Gid] = g.Name
	}
	return n
}

func statFile(w *wire.Response, r fileRequest) error { return sendInfo(w, r.path) }

func sendInfo(w *wire.Response, path string) error {
	info, err := readNames().describe(path)
	if err != nil {
		return err
	}
	return w.JSON(info)
}

func (n names) describe(path string) (wire.FileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return wire.FileInfo{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	described := wire.FileInfo{
		Name: info.Name(), Path: path, Type: "other", Size: info.Size(), Mode: fmt.Sprintf("%04o", stat.Mode&0o7777),
		UID: stat.Uid, GID: stat.Gid, ModifiedAt: info.ModTime().UTC(),
		Owner: n.users[int(stat.Uid)], Group: n.groups[int(stat.Gid)], Metadata: readMetadata(path),
	}
	switch info.Mode().Type() {
	case 0:
		described.Type = "file"
	case fs.ModeDir:
		described.Type = "directory"
	case fs.ModeSymlink:
		described.Type = "symlink"
		described.LinkTarget, _ = os.Readlink(path)
	}
	return described, nil
}

// A file's metadata is where E2B's own agent keeps it, since programs inside may look there.
const metadataPrefix = "user.e2b."

// readMetadata gives what fits in wire.MaxMetadata.
func readMetadata(path string) (metadata map[string]string) {
	buffer, room := make([]byte, 2*wire.MaxMetadata), wire.MaxMetadata
	n, _ := unix.Llistxattr(path, buffer)
	for attribute := range strings.SplitSeq(string(buffer[:max(n, 0)]), "\x00") {
		name, ours := strings.CutPrefix(attribute, metadataPrefix)
		if !ours {
			continue
		} else if n, err := unix.Lgetxattr(path, attribute, buffer); err == nil && len(name)+n <= room {
			if room -= len(name) + n; metadata == nil {
				metadata = map[string]string{}
			}
			metadata[name] = string(buffer[:n])
		}
	}
	return metadata
}

func writeMetadata(path string, query url.Values) error {
	for _, pair := range query["metadata"] {
		name, value, _ := strings.Cut(pair, "=")
		if err := unix.Setxattr(path, metadataPrefix+name, []byte(value), 0); err != nil {
			return fmt.Errorf("the file was written, but not its metadata %q: %w", name, err)
		}
	}
	return nil
}
