// Package text cuts and shows text that a workload may have written.
package text

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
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

// Abridge is Clip with a mark where it cut.
func Abridge(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return Clip(s, limit) + "…"
}

// shows is false also for the letters and marks that are drawn as nothing, in which data could hide.
func shows(r rune) bool {
	const blankBraille = '\u2800'
	return strconv.IsPrint(r) && (r < utf8.RuneSelf || (r != blankBraille && !unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)))
}

// Visible escapes what a terminal would act on instead of showing: control codes
// and changes of direction. Much of what is printed was written by a workload.
func Visible(s string) string {
	var shown strings.Builder
	for _, r := range strings.ToValidUTF8(s, "\ufffd") {
		if shows(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return shown.String()
}

// VisibleLines is Visible for a text whose line breaks and tabs are its layout.
func VisibleLines(s string) string {
	var shown strings.Builder
	shown.Grow(len(s))
	for _, r := range s {
		if r == '\n' || r == '\t' || shows(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(Visible(string(r)))
		}
	}
	return shown.String()
}

// VisibleJSON escapes what JSON itself lets through, and a terminal would act on.
// Its meaning stays the same.
func VisibleJSON(encoded []byte) []byte {
	shown := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r < 0x7f || shows(r) {
			shown = utf8.AppendRune(shown, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			shown = fmt.Appendf(shown, `\u%04x`, unit)
		}
	}
	return shown
}

// JSONWriter applies VisibleJSON to each write, which must be whole values.
type JSONWriter struct{ io.Writer }

func (w JSONWriter) Write(p []byte) (int, error) {
	_, err := w.Writer.Write(VisibleJSON(p))
	return len(p), err
}

// NestsBeyond reports whether JSON has arrays and objects more than most deep. It does not check that it is JSON.
func NestsBeyond(source []byte, most int) bool {
	depth, quoted := 0, false
	for i := 0; i < len(source) && depth <= most; i++ {
		switch c := source[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	return depth > most
}
