// Package hello reads the name from a TLS ClientHello, and keeps the bytes so that
// the handshake can go on here or upstream.
package hello

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

const (
	// RecordType is the first byte of every TLS connection.
	RecordType = 22
	// maxSize bounds a hello, with the records around it.
	maxSize = 32 << 10

	clientHelloType     = 1
	serverNameExtension = 0
	encryptedExtension  = 0xfe0d
)

// ErrMalformed is returned for anything but one whole, unambiguous ClientHello.
var ErrMalformed = errors.New("the TLS ClientHello is malformed or too large")

// Hello is what a client says before anything is encrypted.
type Hello struct {
	// Name is empty if the client gave none.
	Name string
	// Encrypted is set if there may be another hello inside, with another name.
	Encrypted bool
	// Raw is all that was read.
	Raw []byte
}

// Read reads the records that hold the hello, and nothing after them.
func Read(r io.Reader) (Hello, error) {
	var raw bytes.Buffer
	var message []byte
	for len(message) < 4 || len(message) < 4+int(binary.BigEndian.Uint32(message)&0xffffff) {
		if _, err := io.CopyN(&raw, r, 5); err != nil {
			return Hello{}, err
		}
		header := raw.Bytes()[raw.Len()-5:]
		size := int(binary.BigEndian.Uint16(header[3:]))
		if header[0] != RecordType || header[1] != 3 || size == 0 || raw.Len()+size > maxSize {
			return Hello{}, ErrMalformed
		}
		if _, err := io.CopyN(&raw, r, int64(size)); err != nil {
			return Hello{}, err
		}
		message = append(message, raw.Bytes()[raw.Len()-size:]...)
	}
	hello := Hello{Raw: raw.Bytes()}
	if !hello.parse(message) {
		return Hello{}, ErrMalformed
	}
	return hello, nil
}

func (h *Hello) parse(message cryptobyte.String) bool {
	const versionAndRandom = 2 + 32
	var kind uint8
	var body, skipped, extensions cryptobyte.String
	if !message.ReadUint8(&kind) || kind != clientHelloType || !message.ReadUint24LengthPrefixed(&body) || !message.Empty() ||
		!body.Skip(versionAndRandom) || !body.ReadUint8LengthPrefixed(&skipped) ||
		!body.ReadUint16LengthPrefixed(&skipped) || !body.ReadUint8LengthPrefixed(&skipped) {
		return false
	}
	if !body.Empty() && (!body.ReadUint16LengthPrefixed(&extensions) || !body.Empty()) {
		return false
	}
	for !extensions.Empty() {
		var id uint16
		var data cryptobyte.String
		if !extensions.ReadUint16(&id) || !extensions.ReadUint16LengthPrefixed(&data) {
			return false
		}
		h.Encrypted = h.Encrypted || id == encryptedExtension
		if id == serverNameExtension && !h.parseName(data) {
			return false
		}
	}
	return true
}

// parseName takes exactly one name: of two, a server might choose the other.
func (h *Hello) parseName(data cryptobyte.String) bool {
	var list, name cryptobyte.String
	var kind uint8
	if h.Name != "" || !data.ReadUint16LengthPrefixed(&list) || !data.Empty() ||
		!list.ReadUint8(&kind) || kind != 0 || !list.ReadUint16LengthPrefixed(&name) || !list.Empty() {
		return false
	}
	h.Name = string(name)
	return h.Name != "" && !bytes.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' })
}
