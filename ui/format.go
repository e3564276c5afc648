package ui

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// line is for text that must stay on one line, where even a line break is shown.
func line(s string) string { return text.Visible(s) }

func span(d time.Duration) string {
	switch d = d.Abs(); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}

func relative(t time.Time) string {
	if left := time.Until(t); left >= time.Second {
		return "in " + span(left)
	}
	return span(time.Since(t)) + " ago"
}

// parameter is a time as the API takes it, and empty for none.
func parameter(t time.Time) string { return either(t.IsZero(), "", t.UTC().Format(time.RFC3339)) }

func moment(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

// document gives a text the line ends that it has in a text area.
func document(s string) string { return strings.ReplaceAll(s, "\r\n", "\n") }

func actor(a *sdk.Actor) string {
	if a == nil {
		return ""
	}
	return line(cmp.Or(a.Name, a.ID, a.Kind))
}

func figure[Number int | int64 | float64](n Number) string {
	whole, fraction, _ := strings.Cut(strconv.FormatFloat(math.Round(float64(n)*100)/100, 'f', -1, 64), ".")
	for i := len(whole) - 3; i > 0 && whole[i-1] != '-'; i -= 3 {
		whole = whole[:i] + "," + whole[i:]
	}
	return strings.TrimSuffix(whole+"."+fraction, ".")
}

func size[Number int64 | float64](bytes Number) string {
	amount, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; amount >= 1024 && len(units) > 1; amount /= 1024 {
		units = units[1:]
	}
	return figure(math.Round(amount*10)/10) + " " + units[0]
}

func plural[Number int | int64 | float64](n Number, noun string) string {
	return figure(n) + " " + noun + either(n == 1, "", "s")
}

func either[Value any](condition bool, yes, no Value) Value {
	if condition {
		return yes
	}
	return no
}

// short keeps an ID's kind and its random end.
func short(id string) string {
	if kind, digest, _ := strings.Cut(id, ":"); (kind == "inline" || kind == "sha256") && len(digest) > 12 {
		return kind + ":" + digest[:12]
	} else if ids.Valid(id) {
		return id[:4] + "…" + id[len(id)-6:]
	}
	return id
}

func joined(items []string, none string) string { return cmp.Or(strings.Join(items, ", "), none) }

// indented changes nothing of JSON but its white space, so repeated keys still show. Other text stays as it is.
func indented(source []byte) string {
	var out bytes.Buffer
	// Deep nesting would grow with its square.
	if text.NestsBeyond(source, 12) || json.Indent(&out, source, "", "  ") != nil {
		return string(source)
	}
	return out.String()
}

var tones = func() map[string]string {
	tones := map[string]string{}
	for tone, words := range map[string]string{
		"good": "running active allowed allow succeeded approved consumed answered connected confirmed current permitted open passes",
		"warn": "pending queued cordoned draining starting gate medium standing advice unknown suspended unconfirmed held offline unverified interrupted public replaced",
		"calm": "paused",
		"bad":  "denied deny revoked failed quarantined high risky latched deleting silent widens killed invalid shut deleted",
	} {
		for word := range strings.FieldsSeq(words) {
			tones[word] = tone
		}
	}
	return tones
}()

func assignments(values map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name+"="+values[name])
	}
	return pairs
}
