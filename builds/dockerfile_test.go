package builds

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestADockerfileAsPeopleSaveIt(t *testing.T) {
	const plain = "# note\nfrom base AS only\nENV A=1 B=\"x y\"\nENV OLD style\nRUN a \\\n  # aside\n  b\nCOPY --chmod=600 [\"a b\", \"/c\"]"
	for _, source := range []string{plain, "\ufeff" + plain + "\n\n", strings.ReplaceAll(plain, "\n", "\r\n")} {
		file, err := parseDockerfile(source)
		require.NoError(t, err)
		var read []string
		for _, in := range file.instructions {
			read = append(read, in.name+" "+strings.Join(in.words, "|")+in.flags["chmod"])
		}
		assert.Equal(t, []string{"FROM base|AS|only", `ENV A|1|B|"x y"`, "ENV OLD|style", "RUN a   b", "COPY a b|/c600"}, read)
	}
}

func TestWhatADockerfileCannotHaveIsNamed(t *testing.T) {
	for source, cause := range map[string]string{
		"FROM a\nCMD b":                "line 2: CMD is not supported; give the template a start command",
		"FROM a\nRUNN b":               "RUNN is not supported; a build takes only FROM",
		"FROM a\nFROM b":               "one stage",
		"FROM a\nCOPY --from=b c d":    "COPY --from is not supported",
		"FROM a\nRUN <<END\nb\nEND":    "here-documents",
		"FROM a\nCOPY b":               "a source and a destination",
		"FROM a\nWORKDIR":              "needs an argument",
		"RUN a":                        "must come after FROM",
		"ARG a":                        "no FROM",
		"F\x00R\x00":                   "UTF-8",
		strings.Repeat("ARG a\n", 501): "more than 500",
	} {
		_, err := parseDockerfile(source)
		assert.ErrorContains(t, err, cause)
	}
}

func FuzzDockerfile(f *testing.F) {
	f.Add("ARG a=b\nFROM ${a:-c}\nENV d=$a e='f'\nRUN [\"g\"]\nCOPY h i")
	f.Add("FROM a\nRUN []\nENV b")
	f.Fuzz(func(t *testing.T, source string) {
		file, err := parseDockerfile(source)
		if err != nil {
			require.True(t, sdk.HasCode(err, sdk.CodeInvalidRequest), err)
			return
		}
		for _, in := range file.instructions {
			require.NotEmpty(t, in.words)
			require.False(t, in.name == "ENV" && len(in.words)%2 == 1)
		}
	})
}

func TestExpansionIsBounded(t *testing.T) {
	file, err := parseDockerfile("FROM a")
	require.NoError(t, err)
	variables := map[string]string{"a": strings.Repeat("a", 32<<10)}
	words, err := file.expand(variables, "${unset:-/opt}/x")
	require.NoError(t, err)
	assert.Equal(t, []string{"/opt/x"}, words)
	_, err = file.expand(variables, "${a//b/c}")
	assert.ErrorContains(t, err, "only in RUN")
	_, err = file.expand(variables, slices.Repeat([]string{"$a"}, 33)...)
	assert.ErrorContains(t, err, "more than 1 MiB")
}
