// Package mask hides secret values in what an upstream sends back. Each is
// overwritten with as many asterisks, so that lengths and framing stay right.
package mask

import (
	"bytes"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// minHeld is the shortest start of a value that is held back until more arrives.
// A message that ends in a shorter one by chance must not stall its stream, so
// those bytes are sent, and only the rest is masked if the value does follow.
const minHeld = 4

// Values are what to hide.
type Values []string

// String masks a header or a message.
func (v Values) String(text string) string {
	for _, value := range v {
		text = strings.ReplaceAll(text, value, strings.Repeat("*", len(value)))
	}
	return text
}

// Reader masks a stream.
func (v Values) Reader(source io.Reader) io.Reader {
	if len(v) == 0 {
		return source
	}
	return &reader{values: v, source: source}
}

type reader struct {
	values Values
	source io.Reader
	err    error
	// window[:sent] has been returned, and window[sent:ready] can be.
	window      []byte
	sent, ready int
	// partial is how many bytes at the window's end could begin a value.
	partial int
}

func (r *reader) Read(p []byte) (int, error) {
	for r.sent == r.ready && r.err == nil && len(p) > 0 {
		r.fill(p)
	}
	n := copy(p, r.window[r.sent:r.ready])
	if r.sent += n; r.sent < r.ready {
		return n, nil
	}
	return n, r.err
}

func (r *reader) fill(scratch []byte) {
	done := min(r.sent, len(r.window)-r.partial)
	r.window, r.sent = r.window[:copy(r.window, r.window[done:])], r.sent-done
	var n int
	n, r.err = r.source.Read(scratch)
	r.window, r.partial = append(r.window, scratch[:n]...), 0
	for _, value := range r.values {
		r.partial = max(r.partial, overwrite(r.window, []byte(value)))
	}
	if r.ready = len(r.window); r.partial >= minHeld && r.err == nil {
		r.ready = max(r.sent, r.ready-r.partial)
	}
}

// overwrite masks each occurrence, and returns how much of one the data ends in.
func overwrite(data, value []byte) (partial int) {
	for at := bytes.Index(data, value); at >= 0 && len(value) > 0; at = bytes.Index(data, value) {
		for i := range value {
			data[at+i] = '*'
		}
		data = data[at+len(value):]
	}
	for size := min(len(value)-1, len(data)); size > 0; size-- {
		if bytes.HasPrefix(value, data[len(data)-size:]) {
			return size
		}
	}
	return 0
}

// Gzip masks a compressed stream, and compresses each piece again as it comes.
func (v Values) Gzip(source io.Reader) io.Reader { return &gzipReader{values: v, source: source} }

type gzipReader struct {
	values        Values
	source, plain io.Reader
	packer        *gzip.Writer
	packed        bytes.Buffer
	err           error
}

func (r *gzipReader) Read(p []byte) (int, error) {
	for r.packed.Len() == 0 && r.err == nil && len(p) > 0 {
		r.err = r.fill(p)
	}
	if r.packed.Len() == 0 {
		return 0, r.err
	}
	return r.packed.Read(p)
}

func (r *gzipReader) fill(scratch []byte) error {
	if r.plain == nil {
		unpacked, err := gzip.NewReader(r.source)
		if err != nil {
			return err
		}
		// This level keeps no tables between writes, and flushes after each.
		if r.packer, err = gzip.NewWriterLevel(&r.packed, gzip.StatelessCompression); err != nil {
			return err
		}
		r.plain = r.values.Reader(unpacked)
		_, err = r.packer.Write(nil) // the header
		return err
	}
	n, err := r.plain.Read(scratch)
	// Writing to memory cannot fail.
	_, _ = r.packer.Write(scratch[:n])
	if err == io.EOF {
		_ = r.packer.Close()
	}
	return err
}
