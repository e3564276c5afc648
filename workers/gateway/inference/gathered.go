package inference

import (
	"cmp"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// An upstream can be anyone's, so each thing that it says is bounded.
const maxName, maxTokens = 256, 100_000_000

// gathered is a reply so far.
type gathered struct {
	format               string
	withText             bool
	model, stop, failure string
	tokens               wire.Tokens
	final, refused       bool
	parts                []*part
	truncated            bool
	kept                 int
	produced             int64
}

// place is a choice, and a block in that.
type place [2]int

type part struct {
	place
	role, tool string
	text       []byte
	said       int64
}

func (g *gathered) name(field *string, value string) {
	if value != "" {
		*field = strings.Clone(text.Clip(value, maxName))
	}
}

func (g *gathered) end(reason string) {
	g.name(&g.stop, reason)
	g.refused = g.refused || reason == "refusal" || reason == "content_filter"
}

// count takes the largest of each figure, since Anthropic repeats some at the end and leaves others out.
func (g *gathered) count(u *usage, final bool) {
	if u == nil || cmp.Or(u.Prompt, u.Input, u.Completion, u.Output) == nil {
		return
	}
	bound := func(n int64) int64 { return min(max(n, 0), maxTokens) }
	given := func(a, b *int64) int64 { return bound(*cmp.Or(a, b, new(int64))) }
	g.tokens = wire.Tokens{
		In:     max(g.tokens.In, given(u.Prompt, u.Input)+bound(u.CacheRead)+bound(u.CacheWritten)),
		Out:    max(g.tokens.Out, given(u.Completion, u.Output)),
		Cached: max(g.tokens.Cached, bound(u.CacheRead), bound(u.PromptParts.Tokens), bound(u.InputParts.Tokens)),
	}
	g.final = g.final || final
}

func (g *gathered) find(at place) *part {
	for i := len(g.parts) - 1; i >= 0; i-- {
		if g.parts[i].place == at {
			return g.parts[i]
		}
	}
	return nil
}

func (g *gathered) forget(at place) {
	if p := g.find(at); p != nil {
		g.kept, g.produced = g.kept-len(p.text), g.produced-p.said
		*p = part{place: at}
	}
}

func (g *gathered) say(at place, role, tool, said string) {
	if tool == "" && said == "" {
		return
	}
	g.produced, g.refused = g.produced+int64(len(said)), g.refused || role == policy.RoleRefusal
	p := g.find(at)
	if p == nil && len(g.parts) == policy.MaxParts {
		g.truncated = true
		return
	} else if p == nil {
		p = &part{place: at}
		g.parts = append(g.parts, p)
	}
	g.name(&p.tool, tool)
	if p.role, p.said = cmp.Or(p.role, role), p.said+int64(len(said)); g.withText {
		room := min(len(said), policy.MaxPartText-len(p.text), policy.MaxTranscript-g.kept)
		p.text, g.kept, g.truncated = append(p.text, said[:room]...), g.kept+room, g.truncated || room < len(said)
	}
}

// transcript has only tool calls and refusals unless the text is kept.
func (g *gathered) transcript() policy.Transcript {
	all := policy.Transcript{Truncated: g.truncated}
	for _, p := range g.parts {
		if g.withText || p.role == policy.RoleToolCall || p.role == policy.RoleRefusal {
			all.Parts = append(all.Parts, policy.Part{Role: p.role, Tool: p.tool, Text: strings.ToValidUTF8(string(p.text), "")})
		}
	}
	return all
}
