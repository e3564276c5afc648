package sessions

import (
	"crypto/sha256"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNoChangedPieceLeaves(t *testing.T) {
	first := strings.Repeat("a", pieceSize)
	for rest, whole := range map[string]bool{"end": true, "END": false, "end and more": false, "": false} {
		got, err := io.ReadAll(&checkedReader{
			ReadCloser: io.NopCloser(strings.NewReader(first + rest)), sums: [][sha256.Size]byte{sha256.Sum256([]byte(first)), sha256.Sum256([]byte("end"))},
		})
		assert.Equal(t, whole, err == nil, rest)
		assert.Equal(t, map[bool]string{true: "end"}[whole], strings.TrimPrefix(string(got), first))
	}
}
