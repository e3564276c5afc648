package seal

import (
	"bufio"
	"crypto/cipher"
	"crypto/rand"
	"fmt"
	"io"

	"golang.org/x/crypto/chacha20poly1305"
)

const (
	chunkSize  = 256 << 10
	nonceSize  = chacha20poly1305.NonceSizeX
	sealedSize = nonceSize + 1 + chunkSize + chacha20poly1305.Overhead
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

// SealStream is Seal for a value of any length, in flat memory. Each chunk is sealed where it was read.
func (k Key) SealStream(label string, sealed io.Writer, plain io.Reader) error {
	cipher, _ := chacha20poly1305.NewX(k[:]) // the size is right by type
	buffer := make([]byte, sealedSize)
	nonce, content := buffer[:nonceSize], buffer[nonceSize:]
	source := chunks{bufio.NewReader(plain), content[1 : 1+chunkSize]}
	for number := 0; ; number++ {
		chunk, last, err := source.next()
		if err == nil {
			_, _ = rand.Read(nonce)
			content[0] = 0 // a leading byte keeps an empty value from sealing to nothing
			_, err = sealed.Write(cipher.Seal(nonce, nonce, content[:1+len(chunk)], []byte(chunkLabel(label, number, last))))
		}
		if err != nil || last {
			return err
		}
	}
}

// OpenStream reverses SealStream.
func (k Key) OpenStream(label string, sealed io.Reader) io.Reader {
	cipher, _ := chacha20poly1305.NewX(k[:])
	return &opener{cipher: cipher, label: label, source: chunks{bufio.NewReader(sealed), make([]byte, sealedSize)}}
}

type opener struct {
	cipher cipher.AEAD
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
	} else if len(chunk) < nonceSize {
		return nil, ErrBroken
	}
	nonce, content := chunk[:nonceSize], chunk[nonceSize:]
	plain, err := o.cipher.Open(content[:0], nonce, content, []byte(chunkLabel(o.label, o.number, last)))
	if o.number++; err != nil || len(plain) == 0 {
		return nil, ErrBroken
	}
	if last {
		err = io.EOF
	}
	return plain[1:], err
}
