package e2e

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

// repositoryFile is a file for a module's archive, by its path from the repository's root.
type repositoryFile string

func (f repositoryFile) Path() string                 { return string(f) }
func (f repositoryFile) Lstat() (fs.FileInfo, error)  { return os.Lstat("../" + string(f)) }
func (f repositoryFile) Open() (io.ReadCloser, error) { return os.Open("../" + string(f)) }

// publishModule returns a directory that serves the SDK's part of this module as a module proxy would.
func publishModule(t *testing.T, release module.Version) string {
	files := []zip.File{repositoryFile("go.mod"), repositoryFile("LICENSE")}
	for _, pattern := range []string{"sdk/*.go", "internal/*/*.go"} {
		for _, path := range must(fs.Glob(os.DirFS(".."), pattern))(t) {
			files = append(files, repositoryFile(path))
		}
	}
	proxy := t.TempDir()
	base := filepath.Join(proxy, release.Path, "@v", release.Version)
	require.NoError(t, os.MkdirAll(filepath.Dir(base), 0o755))
	require.NoError(t, os.WriteFile(base+".mod", must(os.ReadFile("../go.mod"))(t), 0o644))
	archive := must(os.Create(base + ".zip"))(t)
	defer archive.Close()
	require.NoError(t, zip.Create(archive, release, files))
	return proxy
}

func TestGoSDK(t *testing.T) {
	release := module.Version{Path: "github.com/bulkhead-sandbox/bulkhead", Version: "v0.1.0"}
	project := t.TempDir()
	require.NoError(t, os.CopyFS(project, os.DirFS("testdata/scenarios/go")))
	// Its dependencies come from the module cache, and nothing is added to that.
	downloads := filepath.Join(strings.TrimSpace(runIn(t, project, nil, "go", "env", "GOMODCACHE")), "cache", "download")
	env := []string{
		"GOPROXY=file://" + publishModule(t, release) + ",file://" + downloads, "GOMODCACHE=" + t.TempDir(),
		"GOFLAGS=-mod=mod -modcacherw -trimpath -buildvcs=false", "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=", "GOWORK=off", "CGO_ENABLED=0",
	}
	runIn(t, project, env, "go", "mod", "init", "runner")
	runIn(t, project, env, "go", "mod", "edit", "-require", release.String())
	runIn(t, project, env, "go", "build", "-o", "runner")
	runScenarios(t, exec.CommandContext(t.Context(), filepath.Join(project, "runner")))
}
