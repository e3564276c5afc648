package authority

import (
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"strings"
)

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value string `asn1:"utf8"`
}

// attributeSET is one part of a name. The suffix tells encoding/asn1 that it is a set.
type attributeSET []attribute

// SubjectHash is the name under which OpenSSL looks for a certificate in a
// directory, as in /etc/ssl/certs/<hash>.0.
func SubjectHash(certDER []byte) (string, error) {
	cert, err := x509.ParseCertificate(certDER)
	if err != nil {
		return "", err
	}
	var subject []attributeSET
	if _, err := asn1.Unmarshal(cert.RawSubject, &subject); err != nil {
		return "", err
	}
	// OpenSSL hashes the parts in canonical form, without the sequence around them.
	digest := sha1.New()
	for _, part := range subject {
		for i := range part {
			part[i].Value = canonical(part[i].Value)
		}
		encoded, err := asn1.Marshal(part)
		if err != nil {
			return "", err
		}
		digest.Write(encoded)
	}
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(digest.Sum(nil))), nil
}

// canonical folds case and white space, in ASCII only.
func canonical(value string) string {
	words := strings.FieldsFunc(value, func(r rune) bool { return r == ' ' || ('\t' <= r && r <= '\r') })
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.Join(words, " "))
}
