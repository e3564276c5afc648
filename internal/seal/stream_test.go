package seal

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStreamOpensOnlyWhole(t *testing.T) {
	key := NewKey()
	for _, size := range []int{0, 1, chunkSize, chunkSize + 1, 3 * chunkSize} {
		plain := bytes.Repeat([]byte{7}, size)
		var buffer bytes.Buffer
		require.NoError(t, key.SealStream("here", &buffer, bytes.NewReader(plain)))
		sealed := buffer.Bytes()
		open := func(label string, sealed []byte) ([]byte, error) {
			return io.ReadAll(key.OpenStream(label, bytes.NewReader(sealed)))
		}
		opened, err := open("here", sealed)
		require.NoError(t, err)
		require.Equal(t, plain, opened)
		_, err = open("elsewhere", sealed)
		assert.ErrorIs(t, err, ErrBroken)
		for _, length := range []int{0, len(sealed) - 1, min(len(sealed)-1, sealedSize)} {
			_, err = open("here", sealed[:length])
			assert.ErrorIs(t, err, ErrBroken, "%d of %d bytes", length, len(sealed))
		}
	}
	broken := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(io.ErrUnexpectedEOF))
	assert.ErrorIs(t, key.SealStream("here", io.Discard, broken), io.ErrUnexpectedEOF)
}
