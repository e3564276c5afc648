package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/replace"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) copyCommand() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use: "cp SOURCE DESTINATION", Short: "Copy a file or directory to or from a session",
		Long: "Copy a file or directory, keeping modes and links. One side is SESSION:PATH, and the other a\n" +
			"local path, or - for standard input or output. As with cp, a source goes into a destination\n" +
			"that is an existing directory; end it in /. to copy only its contents.",
		Args: cobra.ExactArgs(2),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			fromSession, from := splitRemote(args[0])
			toSession, to := splitRemote(args[1])
			switch {
			case (fromSession == "") == (toSession == ""):
				return errors.New("exactly one of the two paths must be SESSION:PATH")
			case toSession != "":
				return copyIn(ctx, client.Files(toSession).AsUser(user), from, to)
			default:
				return copyOut(ctx, client.Files(fromSession).AsUser(user), from, to)
			}
		}),
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "the account whose permissions apply (needs a session with --root)")
	return cmd
}

func splitRemote(argument string) (sessionID, name string) {
	if id, rest, ok := strings.Cut(argument, ":"); ok && ids.Valid(id) {
		return id, cmp.Or(rest, ".")
	}
	return "", argument
}

// lastElement is the name that a source takes inside a directory.
func lastElement(source string) string {
	if name := path.Base(source); name != ".." && name != "/" && name != "~" {
		return name
	}
	return "."
}

func copyIn(ctx context.Context, files sdk.Files, local, remote string) error {
	if local == "-" {
		_, err := files.Write(ctx, remote, os.Stdin, 0)
		return err
	}
	if info, err := files.Stat(ctx, remote); strings.HasSuffix(remote, "/") || (err == nil && info.Type == sdk.TypeDirectory) {
		remote += "/" + lastElement(local)
	}
	return upload(ctx, files, local, remote)
}

func copyOut(ctx context.Context, files sdk.Files, remote, local string) error {
	if local == "-" {
		content, err := files.Read(ctx, remote)
		if err != nil {
			return err
		}
		defer content.Close()
		return stream.Copy(stdout{}, content)
	}
	if info, err := os.Stat(local); strings.HasSuffix(local, "/") || (err == nil && info.IsDir()) {
		local = filepath.Join(local, lastElement(remote))
	}
	return download(ctx, files, remote, local)
}

func upload(ctx context.Context, files sdk.Files, local, remote string) error {
	source, err := os.Open(local)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return files.UploadDir(ctx, local, remote)
	}
	_, err = files.Write(ctx, remote, source, info.Mode().Perm())
	return err
}

// download writes at local and below it, and nowhere else. The sandbox chooses
// the content, but never the name.
func download(ctx context.Context, files sdk.Files, remote, local string) error {
	info, err := stat(ctx, files, remote)
	if err != nil {
		return err
	}
	// A link in a file's own place is replaced, so only its directory matters.
	dir := filepath.Clean(local)
	if info.Type != sdk.TypeDirectory {
		dir = filepath.Dir(dir)
	}
	if err := refuseOwnLinks(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if info.Type == sdk.TypeDirectory {
		return files.DownloadDir(ctx, remote, root)
	}
	content, err := files.Read(ctx, remote)
	if err != nil {
		return err
	}
	defer content.Close()
	mode, _ := strconv.ParseUint(info.Mode, 8, 32)
	return replace.File(root, filepath.Base(local), fs.FileMode(mode)&0o755|0o400, content)
}

// stat describes what a path leads to, through any links inside the sandbox.
func stat(ctx context.Context, files sdk.Files, remote string) (*sdk.FileInfo, error) {
	for range 40 {
		info, err := files.Stat(ctx, remote)
		if err != nil || info.Type != sdk.TypeSymlink {
			return info, err
		}
		if remote = info.LinkTarget; !path.IsAbs(remote) {
			remote = path.Join(path.Dir(info.Path), remote)
		}
	}
	return nil, errors.New("too many levels of links")
}

// refuseOwnLinks fails if the way to dir leads through a link that an earlier
// download could have left: one that this user owns, other than directly under /.
func refuseOwnLinks(dir string) error {
	for ; dir != "." && filepath.Dir(dir) != "/"; dir = filepath.Dir(dir) {
		var stat unix.Stat_t
		if unix.Lstat(dir, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFLNK && int(stat.Uid) == os.Geteuid() {
			return fmt.Errorf("%s is a link, which a download does not follow; name its target instead", dir)
		}
	}
	return nil
}
