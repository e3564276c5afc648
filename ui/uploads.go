package ui

import (
	"io"
	"math"
	"mime/multipart"
	"net/http"
	"regexp"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

// uploading are the forms that can end in a file.
var uploading = regexp.MustCompile(`^POST .*/(files|builds)$`)

// upload is a form's file, which is passed on as it arrives and never held.
type upload struct {
	*multipart.Part
	// body is bounded as a form is, until it is switched to rest.
	body *io.LimitedReader
	rest io.Reader
}

func (v *visit) sendsFile() bool {
	return uploading.MatchString(v.r.Pattern) && strings.HasPrefix(v.r.Header.Get("Content-Type"), "multipart/form-data")
}

// readUpToFile reads the fields, which all come before the file.
func (v *visit) readUpToFile() error {
	body, rest := &io.LimitedReader{R: door.PromptBody(v.w, v.r), N: maxForm}, door.PatientBody(v.w, v.r)
	v.r.Body = io.NopCloser(body)
	if err := v.r.ParseForm(); err != nil {
		return err
	}
	parts, err := v.r.MultipartReader()
	for err == nil {
		var part *multipart.Part
		var value []byte
		if part, err = parts.NextRawPart(); err == io.EOF { //nolint:errorlint // a form that was cut short wraps it
			return nil
		} else if err == nil && part.FileName() != "" {
			v.upload = &upload{part, body, rest}
			return nil
		} else if err == nil {
			value, err = io.ReadAll(part)
			v.r.PostForm.Add(part.FormName(), string(value))
			v.r.Form.Add(part.FormName(), string(value))
		}
	}
	if body.N == 0 {
		return &http.MaxBytesError{Limit: maxForm}
	}
	return err
}

// file returns the form's file, of any length.
func (v *visit) file(field string) io.Reader {
	if v.upload == nil || v.upload.FormName() != field {
		v.ok(problem.Invalid(field, "choose a file"))
		return nil
	}
	v.upload.body.R, v.upload.body.N = v.upload.rest, math.MaxInt64
	return v.upload
}
