package e2b

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// uploadLife is less than the day for which the services keep an upload, so a build still finds it.
const uploadLife = 20 * time.Hour

var filesHash = regexp.MustCompile(`^[0-9a-f]{16,128}$`)

// uploadID is the caller's own, since a hash is only its client's word for the files.
func (c call) uploadID(hash string) string { return c.caller.ID + "/" + hash }

func (c call) findUpload(none) (any, error) {
	hash := c.r.PathValue("hash")
	if err := c.caller.Require(sdk.ActionTemplatesWrite); err != nil {
		return nil, err
	} else if !filesHash.MatchString(hash) {
		return nil, problem.Invalid("hash", "must be hexadecimal")
	}
	present, errFind := c.recall(noteUpload, c.uploadID(hash), new(string))
	ticket, err := c.issueTicket(noteUpload+hash, time.Hour)
	return map[string]any{"present": present, "url": c.Tenants.URL + Prefix + "/uploads/" + hash + "?ticket=" + ticket}, cmp.Or(errFind, err)
}

func (c call) upload() error {
	stored, err := c.sessions.Templates.Upload(c.ctx, c.caller, door.PatientBody(c.w, c.r))
	if err != nil {
		return err
	}
	return c.remember(note{Kind: noteUpload, ID: c.uploadID(c.r.PathValue("hash")), ExpiresAt: new(store.Now().Add(uploadLife))}, stored.Digest)
}

// joinUploads makes one context of the archives, each in a directory named by its place. An upload's limit bounds it.
func (c call) joinUploads(hashes []string) (digest string, _ error) {
	if len(hashes) == 0 {
		return "", nil
	}
	joined, joining := io.Pipe()
	defer joined.Close()
	go func() {
		archive := tar.NewWriter(joining)
		for i, hash := range hashes {
			if err := c.appendUpload(archive, hash, strconv.Itoa(i)); err != nil {
				joining.CloseWithError(err)
				return
			}
		}
		joining.CloseWithError(archive.Close())
	}()
	stored, err := c.sessions.Templates.Upload(c.ctx, c.caller, joined)
	if err != nil {
		return "", err
	}
	return stored.Digest, nil
}

func (c call) appendUpload(into *tar.Writer, hash, directory string) error {
	var digest string
	if found, err := c.recall(noteUpload, c.uploadID(hash), &digest); !found {
		return cmp.Or(err, error(problem.Invalid("filesHash", "the files %.64q have not been uploaded", hash)))
	}
	file, err := c.sessions.Templates.OpenUpload(c.ctx, c.caller.TenantID, "filesHash", digest)
	if err != nil {
		return err
	}
	defer file.Close()
	for archive := tar.NewReader(io.NewSectionReader(file, 0, c.sessions.Templates.MaxImageBytes)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		moved := tar.Header{
			Typeflag: header.Typeflag, Name: directory + path.Join("/", header.Name), Linkname: header.Linkname, Size: header.Size, Mode: header.Mode, ModTime: header.ModTime,
		}
		if moved.Typeflag == tar.TypeLink {
			moved.Linkname = directory + path.Join("/", header.Linkname)
		}
		if err := into.WriteHeader(&moved); err != nil {
			return err
		} else if err := stream.Copy(into, archive); err != nil {
			return err
		}
	}
}
