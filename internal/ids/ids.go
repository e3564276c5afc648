// Package ids makes resource IDs and secrets.
package ids

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"regexp"
	"time"
)

// The alphabet is in ASCII order, so IDs sort by the time they were made.
var encoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// Length is that of every ID.
const Length = 28

var shape = regexp.MustCompile(`^[a-z]{3}_[0-9a-z]{24}$`)

// New returns an ID such as "ses_0cse…" for a three-letter prefix. All IDs have
// one length, because runsc matches containers by prefix.
func New(prefix string) string {
	var id [15]byte
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMicro())<<8)
	_, _ = rand.Read(id[7:]) // never fails
	return prefix + "_" + encoding.EncodeToString(id[:])
}

// Derive returns the ID that always stands for the same parts.
func Derive(prefix string, parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return prefix + "_" + encoding.EncodeToString(sum[:15])
}

// Valid reports whether id could have come from New, and so is safe in a path.
func Valid(id string) bool { return shape.MatchString(id) }

// Secret returns a bearer secret of 200 random bits.
func Secret(prefix string) string {
	var secret [25]byte
	_, _ = rand.Read(secret[:])
	return prefix + "_" + encoding.EncodeToString(secret[:])
}

// Hash is what is stored of a Secret. A secret this random needs no salt or
// stretching.
func Hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
