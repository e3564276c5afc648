package blobs_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
)

func testStore(t *testing.T, store blobs.Store) {
	ctx := t.Context()
	for _, size := range []int64{0, 1, 1<<20 - 1, 1 << 20, 8 << 20, 17<<20 + 1} {
		content := make([]byte, size)
		_, _ = rand.Read(content)
		require.NoError(t, store.Put(ctx, "ten", "blob", bytes.NewReader(content)), size)
		blob, err := store.Open(ctx, "ten", "blob")
		require.NoError(t, err)
		read, err := io.ReadAll(blob)
		assert.Equal(t, []any{nil, nil, size, true}, []any{err, blob.Close(), blob.Size, bytes.Equal(content, read)})
		// A source that breaks off must not pass for a short one.
		assert.Error(t, store.Put(ctx, "ten", "broken", io.MultiReader(bytes.NewReader(content), iotest.ErrReader(io.ErrUnexpectedEOF))), size)
	}
	for _, group := range []string{"ten", "tenant"} {
		require.NoError(t, store.Put(ctx, group, "other", strings.NewReader("x")))
	}
	exists := func(group, id string) bool {
		blob, err := store.Open(ctx, group, id)
		if err != nil {
			require.ErrorIs(t, err, fs.ErrNotExist)
			return false
		}
		return blob.Close() == nil
	}
	for range 2 {
		require.NoError(t, store.Remove(ctx, "ten", "blob"))
	}
	assert.Equal(t, []bool{false, true}, []bool{exists("ten", "blob"), exists("ten", "other")})
	for range 2 {
		require.NoError(t, store.RemoveGroup(ctx, "ten"))
	}
	assert.Equal(t, []bool{false, true}, []bool{exists("ten", "other"), exists("tenant", "other")})
}

func TestDir(t *testing.T) { testStore(t, blobs.Dir(t.TempDir())) }

func TestS3(t *testing.T) {
	server, err := testbed.StartS3(t.TempDir(), "127.0.0.1")
	t.Cleanup(func() { server.Stop(syscall.SIGKILL) })
	require.NoError(t, err)
	open := func(config blobs.S3Config) *blobs.S3 {
		store, err := blobs.NewS3(config, nil)
		require.NoError(t, err)
		return store
	}
	require.NoError(t, open(server.Config).Check(t.Context()))
	testStore(t, open(server.Config))

	wrongKey, wrongBucket := server.Config, server.Config
	wrongKey.SecretAccessKey, wrongBucket.URL = "wrong", strings.Replace(wrongBucket.URL, "evidence", "absent", 1)
	assert.ErrorContains(t, open(wrongBucket).Check(t.Context()), `no bucket "absent"`)
	_, err = open(wrongKey).Open(t.Context(), "tenant", "other")
	require.Error(t, err)
	assert.NotErrorIs(t, err, fs.ErrNotExist)
}
