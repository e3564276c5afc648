package e2b

import (
	"cmp"
	"compress/gzip"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

const metadataHeader = "X-Metadata-"

// queriedFile takes the user from where a signature covers it.
func (c call) queriedFile(name string) sessions.FileRef {
	return sessions.FileRef{SessionID: c.sessionID, Path: fromHome(name), User: c.r.URL.Query().Get("username")}
}

func (c call) download(ref sessions.FileRef) error {
	body, err := c.sessions.Download(c.ctx, c.caller, ref, sessions.File)
	if err == nil {
		defer body.Close()
		err = door.SendAttachment(c.w, c.r, "application/octet-stream", path.Base(ref.Path), func(w io.Writer) error { return stream.Copy(w, body) })
	}
	return err
}

// receiveFiles takes one file as it is, or several as a form. The session's disk bounds each once it is unzipped.
func (c call) receiveFiles() (err error) {
	body, named := door.PatientBody(c.w, c.r), c.r.URL.Query().Get("path")
	switch c.r.Header.Get("Content-Encoding") {
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return problem.Invalid("body", "%v", err)
		}
	case "", "identity":
	default:
		return problem.New(sdk.CodeUnsupportedEncoding, "Content-Encoding must be gzip, or left out")
	}
	var written []map[string]any
	write := func(name string, content io.Reader) error {
		if name == "" {
			return problem.Invalid("path", "is required")
		}
		file, err := c.sessions.Upload(c.ctx, c.caller, c.queriedFile(name), sessions.Upload{Body: content, Size: -1, Metadata: metadataOf(c.r.Header)})
		if err == nil {
			written = append(written, map[string]any{"name": file.Name, "path": file.Path, "type": sdk.TypeFile, "metadata": file.Metadata})
		}
		return err
	}
	if kind, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = eachFile(multipart.NewReader(body, parameters["boundary"]), func(name string, content io.Reader) error {
			if named != "" && len(written) > 0 {
				return problem.Invalid("path", "names one file, and the form has more")
			}
			return write(cmp.Or(named, name), content)
		})
	} else {
		err = write(named, body)
	}
	if err == nil {
		door.WriteJSON(c.w, http.StatusOK, written)
	}
	return err
}

func eachFile(form *multipart.Reader, write func(name string, content io.Reader) error) error {
	const maxFiles = 1000
	for count := 0; count <= maxFiles; count++ {
		part, err := form.NextRawPart()
		if err == io.EOF && count > 0 { // a wrapped one is a form that broke off
			return nil
		} else if err != nil {
			return problem.Invalid("body", "the form has no file, or broke off: %v", err)
		}
		// Part.FileName would drop the directories.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if disposition["name"] != "file" {
			return problem.Invalid("body", "each part of the form must be named file")
		} else if err := write(formEscapes.Replace(disposition["filename"]), part); err != nil {
			return err
		}
	}
	return problem.New(sdk.CodeTooLarge, "a form has at most %d files", maxFiles)
}

// formEscapes undoes what a form does to a name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

func metadataOf(header http.Header) (pairs []string) {
	for name, values := range header {
		if key, ours := strings.CutPrefix(name, metadataHeader); ours {
			pairs = append(pairs, strings.ToLower(key)+"="+values[0])
		}
	}
	return pairs
}
