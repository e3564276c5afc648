package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func envOf(t *testing.T, saved string, more ...string) (env map[string]string, _ error) {
	path, flags := filepath.Join(t.TempDir(), ".env"), pflag.NewFlagSet("", pflag.ContinueOnError)
	require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
	envFlags(flags, &env, "")
	err := flags.Parse(append([]string{"--env-file", path}, more...))
	return env, err
}

func TestAnEnvFileAsPeopleSaveIt(t *testing.T) {
	for _, saved := range []string{
		"A=$b c\nB=é", "\ufeff# note\r\nexport A='$b c'\r\n\r\nB = \"é\"  # note\r\n",
		"\xff\xfeA\x00=\x00$\x00b\x00 \x00c\x00\n\x00B\x00=\x00\xe9\x00",
	} {
		env, err := envOf(t, saved)
		assert.NoError(t, err)
		assert.Equal(t, map[string]string{"A": "$b c", "B": "é"}, env, "%q", saved)
	}
	env, _ := envOf(t, "A=pass#word\nB=#fff\nC= # none\nD='two\nlines'\nE=\"a\\n\\\"\"\nF=C:\\new é # note\nG=")
	assert.Equal(t, map[string]string{"A": "pass#word", "B": "#fff", "C": "", "D": "two\nlines", "E": "a\n\"", "F": `C:\new é`, "G": ""}, env)
	env, _ = envOf(t, "A=file\nB=file", "-e", "A=flag")
	assert.Equal(t, map[string]string{"A": "flag", "B": "file"}, env)
	for saved, cause := range map[string]string{"A=b\nB": "line 2", "A='b\nc'\nB=\"d": "line 3", "A='b'c": "line 1", "A:b": "line 1", "A=\xe9": "UTF-8", "A=b\rB=c": "CR"} {
		_, err := envOf(t, saved)
		assert.ErrorContains(t, err, cause)
	}
}

func FuzzEnv(f *testing.F) {
	f.Add("a $b # c\n\"d\\")
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = parseEnv(value + "\n")
		env, err := parseEnv(`A="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + "\"\n")
		require.NoError(t, err)
		require.Equal(t, map[string]string{"A": value}, env)
	})
}
