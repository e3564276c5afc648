package images

import (
	"archive/tar"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALayerCannotWinRoomOrSpeakToTheOverlay(t *testing.T) {
	u := &unpacking{cache: &cache{}, room: 1 << 20, seen: map[string]bool{"/": true}, links: map[string]bool{}}
	_, err := u.admit(&tar.Header{Name: "d", Typeflag: tar.TypeDir, Size: -1 << 40})
	assert.ErrorContains(t, err, "negative size")

	header := &tar.Header{Name: "a/b/c", Typeflag: tar.TypeDir, PAXRecords: map[string]string{"SCHILY.xattr.trusted.overlay.redirect": "/", "SCHILY.xattr.user.kept": "x"}}
	_, err = u.admit(header)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"SCHILY.xattr.user.kept": "x"}, header.PAXRecords)
	assert.EqualValues(t, 3*block, u.bytes)

	made, err := u.admit(&tar.Header{Name: "disk", Typeflag: tar.TypeBlock})
	assert.True(t, err == nil && !made)
	_, err = u.admit(&tar.Header{Name: "/a/b", Typeflag: tar.TypeSymlink})
	assert.ErrorContains(t, err, "a directory and a link")
}
