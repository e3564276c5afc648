package compat

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var record = flag.String("record", "", "first write today's interfaces as the release of this name")

const today = "../docs/openapi.json"

// eachRelease gives the path of that file in every release.
func eachRelease(t *testing.T, file string, current []byte, check func(path string)) {
	if *record != "" {
		require.NoError(t, os.MkdirAll(filepath.Join("releases", *record), 0o755))
		require.NoFileExists(t, filepath.Join("releases", *record, file))
		require.NoError(t, os.WriteFile(filepath.Join("releases", *record, file), current, 0o644))
	}
	releases, err := os.ReadDir("releases")
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	for _, release := range releases {
		check(filepath.Join("releases", release.Name(), file))
	}
}

// stillOffers takes one line for each thing that a program can depend on.
func stillOffers(t *testing.T, file string, lines []string) {
	slices.Sort(lines)
	eachRelease(t, file, []byte(strings.Join(lines, "\n")+"\n"), func(path string) {
		released, err := os.ReadFile(path)
		require.NoError(t, err)
		for line := range strings.Lines(string(released)) {
			_, found := slices.BinarySearch(lines, strings.TrimSpace(line))
			assert.True(t, found, "%s offered what is now gone or changed: %s", path, line)
		}
	})
}

func TestTheGoSDK(t *testing.T) {
	stillOffers(t, "go-sdk.txt", exported(t, "github.com/bulkhead-sandbox/bulkhead/sdk"))
}

func TestTheCommandLine(t *testing.T) { stillOffers(t, "cli.txt", commandLine()) }

func breaking(before, after string) (string, error) {
	// What oasdiff only warns of, such as a field that is gone from a reply, breaks programs too.
	output, err := exec.Command("../bin/tools/oasdiff", "breaking", "--fail-on", "WARN", "--severity-levels", "oasdiff-levels.txt", before, after).CombinedOutput()
	return string(output), err
}

func TestTheOpenAPIDocument(t *testing.T) {
	document, err := os.ReadFile(today)
	require.NoError(t, err)
	eachRelease(t, "openapi.json", document, func(path string) {
		report, err := breaking(path, today)
		assert.NoError(t, err, report)
	})

	for old, renamed := range map[string]string{`"/v1/volumes"`: `"/v1/disks"`, `"end_detail"`: `"why"`} {
		broken := filepath.Join(t.TempDir(), "openapi.json")
		require.NoError(t, os.WriteFile(broken, bytes.ReplaceAll(document, []byte(old), []byte(renamed)), 0o600))
		report, err := breaking(today, broken)
		assert.Error(t, err, "renaming %s is no break to oasdiff", old)
		assert.Contains(t, report, strings.Trim(old, `"`))
	}
}
