package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func hostShell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func TestFileOperations(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	ctx := t.Context()
	const name = "a dir/ünï &?#%+\n.txt"
	info, err := b.files.Write(ctx, name, strings.NewReader("one"), 0o750)
	require.NoError(t, err)
	assert.Equal(t, []any{"/home/user/" + name, "0750", int64(3), uint32(1000)}, []any{info.Path, info.Mode, info.Size, info.UID})

	b.sh("ln -s a\\ dir/* link; mkfifo pipe")
	b.write("~/link", "two")
	assert.Equal(t, "two", b.read(name), "a write goes through a link")
	info, err = b.files.Move(ctx, name, "new/place")
	require.NoError(t, err)
	assert.Equal(t, "0750", info.Mode, "a rewrite keeps the mode")
	info, err = b.files.Stat(ctx, "link")
	require.NoError(t, err)
	assert.Equal(t, []string{sdk.TypeSymlink, name}, []string{info.Type, info.LinkTarget})
	b.write("empty", "")
	assert.Empty(t, b.read("empty"))

	_, err = b.files.Mkdir(ctx, "many/deep")
	require.NoError(t, err)
	b.sh("cd many/deep && touch $(seq -w 450)")
	listed, err := sdk.Collect(b.files.List(ctx, "many/deep"))
	require.NoError(t, err)
	require.Len(t, listed, 450)
	assert.Equal(t, []string{"001", "450"}, []string{listed[0].Name, listed[449].Name})

	requireProblem(t, b.files.Remove(ctx, "many", false), sdk.CodeFileConflict)
	require.NoError(t, b.files.Remove(ctx, "many", true))
	for path, code := range map[string]string{
		"many": sdk.CodeFileNotFound, "/etc/shadow": sdk.CodePermissionDenied, "/tmp": sdk.CodeInvalidRequest,
		"pipe": sdk.CodeInvalidRequest, "/dev/zero": sdk.CodeInvalidRequest, "": sdk.CodeInvalidRequest,
	} {
		_, err := b.files.Read(ctx, path)
		assert.Contains(t, requireProblem(t, err, code).Detail, path)
	}

	download := raw(t, "GET", "/v1/sessions/"+b.ID+"/files?path=new/place", nil)
	assert.Equal(t, "attachment; filename=place", download.header.Get("Content-Disposition"))
	assert.Equal(t, "nosniff", download.header.Get("X-Content-Type-Options"))
	assert.Contains(t, download.header.Get("Content-Security-Policy"), "sandbox")
}

func TestPathsResolveInsideTheSandbox(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(secret, []byte("host"), 0o666))
	b := newBox(t, withRoot)
	b.sh("ln -s " + secret + " link")
	for _, path := range []string{secret, "../../../.." + secret, "link", "/proc/1/root" + secret} {
		_, err := b.files.AsUser("root").Read(t.Context(), path)
		requireProblem(t, err, sdk.CodeFileNotFound)
	}
	b.write(secret, "sandbox")
	onHost, err := os.ReadFile(secret)
	require.NoError(t, err)
	assert.Equal(t, "host", string(onHost))
}

func TestFilesUseTheAccountsPermissions(t *testing.T) {
	b := newBox(t, withRoot)
	_, err := b.files.Write(t.Context(), "/etc/mine", strings.NewReader("x"), 0)
	requireProblem(t, err, sdk.CodePermissionDenied)
	_, err = b.files.AsUser("root").Write(t.Context(), "/etc/mine", strings.NewReader("x"), 0)
	require.NoError(t, err)
	b.write("ours/file", "x")
	assert.Equal(t, "root\nuser\nuser", b.sh("stat -c %U /etc/mine ours ours/file"))
	_, err = b.files.ReadArchive(t.Context(), "/etc")
	requireProblem(t, err, sdk.CodePermissionDenied)
}

func TestRepositoryMakesTheRoundTrip(t *testing.T) {
	source, back := t.TempDir(), t.TempDir()
	hostShell(t, source, `git init -q .; mkdir src empty; echo a >src/a; ln src/a twin; ln -s src dirlink; ln -s /nowhere dangling
		printf '#!/bin/sh\necho ran' >tool; chmod +x tool; git add -A; git -c user.name=t -c user.email=t@example.test commit -qm one`)
	b := newBox(t, sdk.SessionRequest{})
	require.NoError(t, b.files.UploadDir(t.Context(), source, "repo"))
	const check = "git status --porcelain; ./tool; readlink dirlink dangling; ls -d empty; stat -c %h twin"
	const want = "ran\nsrc\n/nowhere\nempty\n2"
	assert.Equal(t, want, b.sh("cd repo; "+check))

	root, err := os.OpenRoot(back)
	require.NoError(t, err)
	defer root.Close()
	for range 2 { // the second time, over the first
		require.NoError(t, b.files.DownloadDir(t.Context(), "repo", root))
		assert.Equal(t, want, hostShell(t, back, check))
	}
}

func TestFailedUploadLeavesTheOldFile(t *testing.T) {
	const limit = 16 << 20
	b := newBox(t, sdk.SessionRequest{DiskMiB: limit >> 20})
	b.write("dir/file", "old")

	declared := raw(t, "PUT", "/v1/sessions/"+b.ID+"/files?path=dir/file", bytes.NewReader(make([]byte, limit+1)))
	assert.Equal(t, 413, declared.status)
	assert.Contains(t, declared.problem(t).Detail, fmt.Sprint(limit))

	_, err := b.files.Write(t.Context(), "dir/file", noise(limit+1), 0)
	assert.True(t, sdk.HasCode(err, sdk.CodeTooLarge) || sdk.HasCode(err, sdk.CodeDiskFull), "%v", err)

	dropped := iotest.ErrReader(errors.New("dropped"))
	_, err = b.files.Write(t.Context(), "dir/file", io.MultiReader(noise(3<<20), dropped), 0)
	require.Error(t, err)

	var archive bytes.Buffer
	require.NoError(t, tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "file", Size: 1 << 20, Mode: 0o644}))
	_, err = b.files.WriteArchive(t.Context(), "dir", io.MultiReader(&archive, noise(1000)))
	requireProblem(t, err, sdk.CodeInvalidRequest)

	b.awaitShell(`[ "$(ls -A dir)" = file ]`)
	assert.Equal(t, "old", b.read("dir/file"))
}

func TestWatchSeesAnUpload(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	b.sh("mkdir -p project/old")
	watcher, err := b.files.Watch(t.Context(), "project", true)
	require.NoError(t, err)
	defer watcher.Close()
	await := func(kind, path string) {
		t.Helper()
		for {
			event, err := watcher.Next()
			require.NoError(t, err)
			require.NotContains(t, event.Path, "partial")
			if event.Type == kind && event.Path == "/home/user/project/"+path {
				return
			}
		}
	}
	b.write("project/old/uploaded", "x")
	await("create", "old/uploaded")
	listed, err := sdk.Collect(b.files.List(t.Context(), "project/old"))
	require.NoError(t, err)
	assert.Equal(t, "uploaded", listed[0].Name)

	b.sh("mkdir -p project/new/deep && echo x >project/new/deep/file")
	await("create", "new/deep/file")
	b.sh("echo y >>project/new/deep/file; rm project/old/uploaded")
	await("write", "new/deep/file")
	await("remove", "old/uploaded")

	require.NoError(t, client.DeleteSession(t.Context(), b.ID))
	for err == nil {
		_, err = watcher.Next()
	}
	requireProblem(t, err, sdk.CodeSessionEnded)
}

func TestGibibyteInFlatMemory(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	require.NoError(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", shared.PID()), []byte("5"), 0))
	before := statusKiB(t, shared.PID(), "VmHWM")

	sent, received := sha256.New(), sha256.New()
	_, err := b.files.Write(t.Context(), "large", io.TeeReader(noise(1<<30), sent), 0)
	require.NoError(t, err)
	body, err := b.files.Read(t.Context(), "large")
	require.NoError(t, err)
	defer body.Close()
	_, err = io.Copy(received, body)
	require.NoError(t, err)
	assert.Equal(t, sent.Sum(nil), received.Sum(nil))
	assert.Less(t, statusKiB(t, shared.PID(), "VmHWM")-before, 128<<10, "growth of the daemon's peak memory, in KiB")

	cutShort, err := b.files.Read(t.Context(), "large")
	require.NoError(t, err)
	defer cutShort.Close()
	require.NoError(t, client.DeleteSession(t.Context(), b.ID))
	_, err = io.Copy(io.Discard, cutShort)
	assert.Error(t, err, "a download that breaks off is not a short file")
}

func TestAListingOfLongNamesComesInShortPages(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	b.sh(`mkdir /tmp/long && python3 -c 'import os; [os.symlink("<" * 4000, f"/tmp/long/{n}") for n in range(60)]'`)
	assert.Len(t, must(sdk.Collect(b.files.List(t.Context(), "/tmp/long")))(t), 60)
}
