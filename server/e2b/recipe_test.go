package e2b

import (
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// FuzzStepsStayOneInstruction holds that no argument can add an instruction or a flag, or change on the way.
func FuzzStepsStayOneInstruction(f *testing.F) {
	for _, seed := range []string{`a b`, `"`, `\`, `a\`, "a\nRUN b", `<<END`, `a <<END`, `--from=x`, `$HOME`, `# x`, `["a"]`, "é\t'"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, argument string) {
		argument = strings.ToValidUTF8(strings.ReplaceAll(argument, "\x00", ""), "")
		for _, s := range []step{
			{Type: "RUN", Args: []string{argument}}, {Type: "RUN", Args: []string{"a", argument}}, {Type: "COPY", Args: []string{"a", argument}},
			{Type: "COPY", Args: []string{"a", "b", argument, argument}}, {Type: "ENV", Args: []string{"A", argument}}, {Type: "ENV", Args: []string{argument, "a"}},
			{Type: "WORKDIR", Args: []string{argument}},
		} {
			source, _, err := recipe{FromTemplate: "base", Steps: []step{s, {Type: "USER", Args: []string{"last"}}}}.dockerfile("user")
			if err != nil {
				continue
			}
			parsed, err := parser.Parse(strings.NewReader(source))
			require.NoError(t, err, source)
			require.Len(t, parsed.AST.Children, 3, source)
			node := parsed.AST.Children[1]
			assert.LessOrEqual(t, len(node.Flags), 2, source)
			if s.Type == "WORKDIR" {
				word, _, err := shell.NewLex('\\').ProcessWord(node.Next.Value, shell.EnvsFromSlice(nil))
				require.NoError(t, err)
				assert.Equal(t, strings.ReplaceAll(argument, "\ufeff", ""), strings.ReplaceAll(word, "\ufeff", ""))
			}
		}
	})
}
