package cli

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const copying = "FROM base\nCOPY . /app\n"

// inDirectory works in a new directory with these files.
func inDirectory(t *testing.T, contents map[string]string) {
	t.Chdir(t.TempDir())
	for name, content := range contents {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
}

func packedNames(t *testing.T, source *buildSource) (names []string) {
	var packed bytes.Buffer
	require.NoError(t, source.pack(&packed))
	for archive := tar.NewReader(&packed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return names
		}
		require.NoError(t, err)
		names = append(names, header.Name+header.Linkname)
	}
}

func TestBuildFilesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	for name, save := range map[string]func(string) (string, error){
		"BOM":      unicode.UTF8BOM.NewEncoder().String,
		"UTF-16LE": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
		"UTF-16BE": unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String,
		"CRLF":     func(s string) (string, error) { return strings.ReplaceAll(s, "\n", "\r\n"), nil },
		"CR":       func(s string) (string, error) { return strings.ReplaceAll(s, "\n", "\r"), nil },
	} {
		t.Run(name, func(t *testing.T) {
			dockerfile, errDockerfile := save(copying)
			ignore, err := save("clé\n.*\nDockerfile\n")
			require.NoError(t, errors.Join(errDockerfile, err))
			inDirectory(t, map[string]string{"Dockerfile": dockerfile, ".dockerignore": ignore, "clé": "", "main": ""})
			source, err := readBuildSource(".", "")
			require.NoError(t, err)
			assert.Equal(t, copying, source.dockerfile)
			assert.Equal(t, []string{"main"}, packedNames(t, source))
		})
	}
}

func TestTheContextLeavesOutWhatIsIgnored(t *testing.T) {
	inDirectory(t, map[string]string{
		".dockerignore": "main", "Dockerfile": copying, "Dockerfile.dockerignore": "*ocker*\n/build/\n!build/*/keep\n**/*.log\ndeps\n",
		"main": "", "src/a.log": "", "build/x/keep": "", "build/x/drop": "", "deps/x/keep": "",
	})
	require.NoError(t, errors.Join(os.Symlink("/outside", "link"), syscall.Mkfifo("pipe", 0o600)))
	source, err := readBuildSource(".", "")
	require.NoError(t, err)
	assert.Equal(t, []string{"build/x/keep", "link/outside", "main", "src/"}, packedNames(t, source))
	assert.False(t, source.mayExceptBelow("deps"), "it is not even walked")
}

func TestFaultsInBuildFilesNameTheirCause(t *testing.T) {
	for _, c := range []struct{ dockerfile, ignore, dir, cause string }{
		{"FROM base\nENV A=caf\xe9\n", "", ".", "Dockerfile:2: this is not UTF-8"},
		{copying, "a\x00b\x00", ".", ".dockerignore:1: this is not UTF-8"},
		{copying, "[a-", ".", `.dockerignore: "[a-" is not a valid pattern`},
		{copying, "!", ".", `.dockerignore: "!" is not a valid pattern`},
		{" \n", "", ".", "the Dockerfile is empty"},
		{strings.Repeat("#\n", maxBuildFile), "", ".", "Dockerfile is over 256 KiB"},
		{copying, "", "", "give the directory to copy from"},
		{copying, "", "Dockerfile", "Dockerfile is not a directory"},
	} {
		inDirectory(t, map[string]string{"Dockerfile": c.dockerfile, ".dockerignore": c.ignore})
		_, err := readBuildSource(c.dir, "Dockerfile")
		assert.ErrorContains(t, err, c.cause)
	}
}
