package seal

import (
	"encoding/base64"
	"fmt"
	"strings"
	"unicode"
)

// Ring is the keys in use while one replaces another. The first seals, and any opens.
type Ring []Key

// ParseRing reads keys in base64, separated by commas or white space. Its error never quotes one.
func ParseRing(text string) (ring Ring, _ error) {
	for i, encoded := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '\ufeff' || unicode.IsSpace(r) }) {
		key, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || len(key) != len(Key{}) {
			return nil, fmt.Errorf("key %d is not 32 bytes in base64, as `openssl rand -base64 32` prints", i+1)
		}
		ring = append(ring, Key(key))
	}
	return ring, nil
}

// Derive returns independent keys for one purpose.
func (r Ring) Derive(purpose string) (derived Ring) {
	for _, key := range r {
		derived = append(derived, key.Derive(purpose))
	}
	return derived
}

// Seal uses the first key.
func (r Ring) Seal(label string, plain []byte) []byte { return r[0].Seal(label, plain) }

// Open tries each key.
func (r Ring) Open(label string, sealed []byte) ([]byte, error) {
	for _, key := range r {
		if plain, err := key.Open(label, sealed); err == nil {
			return plain, nil
		}
	}
	return nil, ErrBroken
}
