package guest

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/replace"
	"github.com/bulkhead-sandbox/bulkhead/internal/tarball"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func makeDirectory(w *wire.Response, r fileRequest) error {
	if err := os.MkdirAll(r.path, 0o755); err != nil {
		return err
	}
	return sendInfo(w, r.path)
}

func listDirectory(w *wire.Response, r fileRequest) error {
	// The cursor is the last name, encoded because a name need not be UTF-8.
	after, err := base64.RawURLEncoding.DecodeString(r.query.Get("cursor"))
	if err != nil {
		return wire.Errorf(wire.CodeInvalid, "cursor: not one that this list gave out")
	}
	limit, _ := strconv.Atoi(r.query.Get("limit"))
	entries, err := os.ReadDir(r.path)
	if err != nil {
		return err
	}
	page, names := wire.FileList{Items: []wire.FileInfo{}}, readNames()
	room := wire.MaxListing - 1<<10 // for the cursor
	for _, entry := range entries {
		if entry.Name() <= string(after) || replace.IsScratch(entry.Name()) {
			continue
		}
		info, err := names.describe(filepath.Join(r.path, entry.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		encoded, _ := json.Marshal(info)
		if room -= len(encoded) + 1; len(page.Items) > 0 && (len(page.Items) >= limit || room < 0) {
			page.NextCursor = base64.RawURLEncoding.EncodeToString([]byte(page.Items[len(page.Items)-1].Name))
			break
		}
		page.Items = append(page.Items, info)
	}
	return w.JSON(page)
}

func requireDirectory(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return wire.Errorf(wire.CodeInvalid, "path: %q is not a directory", path)
	}
	return err
}

func packDirectory(w *wire.Response, r fileRequest) error {
	if err := requireDirectory(r.path); err != nil {
		return err
	}
	// Once the archive has begun, an error can only break it off, without a cause.
	err := filepath.WalkDir(r.path+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		if err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS); err != nil {
			return &fs.PathError{Op: "read", Path: path, Err: err}
		}
		return nil
	})
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, 256<<10)
	if err := tarball.Pack(buffered, r.path); err != nil {
		return err
	}
	return buffered.Flush()
}

func unpackDirectory(w *wire.Response, r fileRequest) error {
	root, err := openDirectory(r.path)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := tarball.Unpack(bufio.NewReaderSize(r.Body, 256<<10), root); err != nil {
		return err
	}
	// tar pads its archives, and the sender expects all of it to be read.
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return err
	}
	return sendInfo(w, r.path)
}
