package builds

import (
	"archive/tar"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCopyPicksAsDockerDoes(t *testing.T) {
	c := &buildContext{}
	for name := range strings.FieldsSeq("/ /a.txt /b.txt /src/ /src/main.py /src/lib/ /src/lib/x.txt") {
		c.entries = append(c.entries, entry{Header: tar.Header{Name: path.Clean(name), Typeflag: map[bool]byte{true: tar.TypeDir, false: tar.TypeReg}[strings.HasSuffix(name, "/")]}})
	}
	for source, want := range map[string]string{
		".": "a.txt b.txt src src/main.py src/lib src/lib/x.txt", "*": "a.txt b.txt main.py lib lib/x.txt", "*.txt": "a.txt b.txt",
		"./src/": "main.py lib lib/x.txt", "src/*/x.txt": "x.txt", "../../a.txt": "a.txt",
	} {
		picked, lone, err := c.pick(t.Context(), source)
		require.NoError(t, err)
		var names []string
		for _, e := range picked {
			names = append(names, e.Name)
		}
		assert.Equal(t, want, strings.Join(names, " "), source)
		assert.Equal(t, len(names) == 1, lone, source)
	}
	_, _, err := c.pick(t.Context(), "main.py")
	assert.ErrorContains(t, err, `the context has no "main.py"`)
}
