// Package text cuts and shows text that a workload may have written.
package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// WholeRunes leaves out a last character that is not complete.
func WholeRunes(p []byte) []byte {
	for back := 1; back < utf8.UTFMax && back <= len(p); back++ {
		if tail := p[len(p)-back:]; utf8.RuneStart(tail[0]) {
			if !utf8.FullRune(tail) {
				return p[:len(p)-back]
			}
			break
		}
	}
	return p
}

// Clip returns at most limit bytes from the start of s.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return string(WholeRunes([]byte(s[:limit])))
}

// Visible escapes what a terminal would act on instead of showing: control codes
// and changes of direction. Much of what is printed was written by a workload.
func Visible(s string) string {
	var shown strings.Builder
	for _, r := range strings.ToValidUTF8(s, "\ufffd") {
		if strconv.IsPrint(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}
