package seal

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/chacha20poly1305"
)

const (
	chunkSize = 256 << 10
	overhead  = chacha20poly1305.NonceSizeX + chacha20poly1305.Overhead
)

// chunkLabel ties a chunk to its place, so that none can be moved or cut off.
func chunkLabel(label string, number int, last bool) string {
	return fmt.Sprintf("%s %d %t", label, number, last)
}

// chunks reads pieces of one size, and knows which is the last.
type chunks struct {
	source *bufio.Reader
	buffer []byte
}

func (c chunks) next() (chunk []byte, last bool, err error) {
	filled := 0
	for filled < len(c.buffer) && err == nil {
		var n int
		n, err = c.source.Read(c.buffer[filled:])
		filled += n
	}
	if err == nil {
		_, err = c.source.Peek(1)
	}
	// Only a true end: a transfer that broke off must not pass for a short one.
	if err == io.EOF { // a wrapped EOF is such a break
		return c.buffer[:filled], true, nil
	}
	return c.buffer[:filled], false, err
}

// SealStream is Seal for a value of any length, in flat memory.
func (k Key) SealStream(label string, sealed io.Writer, plain io.Reader) error {
	source := chunks{bufio.NewReader(plain), make([]byte, chunkSize)}
	for number := 0; ; number++ {
		chunk, last, err := source.next()
		if err == nil {
			// The leading byte keeps an empty value from sealing to nothing.
			_, err = sealed.Write(k.Seal(chunkLabel(label, number, last), append([]byte{0}, chunk...)))
		}
		if err != nil || last {
			return err
		}
	}
}

// OpenStream reverses SealStream.
func (k Key) OpenStream(label string, sealed io.Reader) io.Reader {
	return &opener{key: k, label: label, source: chunks{bufio.NewReader(sealed), make([]byte, 1+chunkSize+overhead)}}
}

type opener struct {
	key    Key
	label  string
	source chunks
	number int
	plain  []byte
	err    error
}

func (o *opener) Read(p []byte) (int, error) {
	for len(o.plain) == 0 {
		if o.err != nil {
			return 0, o.err
		}
		o.plain, o.err = o.next()
	}
	n := copy(p, o.plain)
	o.plain = o.plain[n:]
	return n, nil
}

func (o *opener) next() ([]byte, error) {
	chunk, last, err := o.source.next()
	if err != nil {
		return nil, err
	}
	plain, err := o.key.Open(chunkLabel(o.label, o.number, last), chunk)
	if o.number++; len(plain) == 0 {
		return nil, errors.Join(ErrBroken, err)
	}
	if last {
		err = io.EOF
	}
	return plain[1:], err
}
