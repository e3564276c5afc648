package policy

import (
	"errors"
	"net/url"
	"slices"
	"strings"
)

// A glob has one entry for each segment: its pieces around every *, or nil for **.
type glob [][]string

// pathPattern is a pattern as allow rules read it, and as the others do.
type pathPattern struct {
	strict glob
	loose  []glob // as in requestPath
}

// parsePathPattern also returns the pattern in its normal form.
func parsePathPattern(text string) (pathPattern, string, error) {
	var p pathPattern
	if strings.Contains(text, "?") {
		return p, "", errors.New("has a ?; put conditions on the query under `query`")
	}
	if strings.Contains(text, " ") || strings.Contains(text, ",/") {
		return p, "", errors.New("has a space or a comma; list paths as in [/a, /b], and write a space as %20")
	}
	if _, err := parsePath(text); err != nil {
		return p, "", err
	}
	for segment := range strings.SplitSeq(text[1:], "/") {
		switch {
		case strings.HasPrefix(segment, "{") && strings.HasSuffix(segment, "}") || strings.HasPrefix(segment, ":"):
			return p, "", errors.New("has a placeholder; write * for any one segment")
		case segment != "**" && strings.Contains(segment, "**"):
			return p, "", errors.New("has ** inside a segment; write it alone, as in /**/*.json")
		}
	}
	p.strict = splitGlob(text)
	normal := p.strict.String()
	p.loose = []glob{p.strict.loosen()}
	if strings.Contains(normal, "%2F") {
		p.loose = append(p.loose, splitGlob(strings.ReplaceAll(normal, "%2F", "/")).loosen())
	}
	return p, normal, nil
}

func splitGlob(text string) (g glob) {
	for segment := range strings.SplitSeq(text[1:], "/") {
		var pieces []string
		if segment != "**" {
			pieces = strings.Split(segment, "*")
		}
		for i, piece := range pieces {
			pieces[i], _ = url.PathUnescape(piece) // the whole pattern unescaped
		}
		g = append(g, pieces)
	}
	return g
}

func (g glob) loosen() (loose glob) {
	for _, pieces := range g {
		if len(pieces) == 1 && pieces[0] == "" {
			continue
		}
		pieces = slices.Clone(pieces)
		for i, piece := range pieces {
			pieces[i] = foldSegment(piece)
		}
		if last := len(pieces) - 1; last >= 0 {
			pieces[0] = strings.TrimLeft(pieces[0], " ")
			pieces[last] = strings.TrimRight(pieces[last], ". ")
		}
		loose = append(loose, pieces)
	}
	return loose
}

func (g glob) String() string {
	var text strings.Builder
	for _, pieces := range g {
		text.WriteByte('/')
		if pieces == nil {
			text.WriteString("**")
		}
		for i, piece := range pieces {
			if i > 0 {
				text.WriteByte('*')
			}
			text.WriteString(url.PathEscape(piece)) // which escapes a literal *
		}
	}
	return strings.ReplaceAll(text.String(), "/:", "/%3A")
}

// match backtracks only to the latest **, so no path takes it more than quadratic time.
func (g glob) match(segments []string) bool {
	at, next, retryAt, retryNext := 0, 0, -1, 0
	for next < len(segments) {
		switch {
		case at < len(g) && g[at] == nil:
			at++
			retryAt, retryNext = at, next
		case at < len(g) && matchPieces(g[at], segments[next]) && (segments[next] != "" || len(g[at]) == 1):
			at, next = at+1, next+1
		case retryAt >= 0:
			retryNext++
			at, next = retryAt, retryNext
		default:
			return false
		}
	}
	return !slices.ContainsFunc(g[at:], func(pieces []string) bool { return pieces != nil })
}

func (p pathPattern) matches(path *requestPath, loose bool) bool {
	// A final ** needs a segment, so that allowing /drafts/** does not allow /drafts.
	g, segments := p.strict, path.segments
	if g[len(g)-1] == nil {
		segments = segments[:len(segments)-1]
	}
	if strict := g.match(segments); strict || !loose {
		return strict
	}
	return slices.ContainsFunc(p.loose, func(g glob) bool { return slices.ContainsFunc(path.loose, g.match) })
}
