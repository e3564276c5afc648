package mask

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func FuzzMask(f *testing.F) {
	f.Add("a secret, a secsecret and a secre", uint8(3))
	f.Add("abababab secretabab", uint8(5))
	values := Values{"secret", "ababab"}
	f.Fuzz(func(t *testing.T, text string, at uint8) {
		check := func(masked io.Reader) {
			got, err := io.ReadAll(masked)
			require.NoError(t, err)
			require.Len(t, got, len(text))
			for _, value := range values {
				require.NotContains(t, string(got), value)
			}
		}
		cut := min(int(at), len(text))
		check(values.Reader(io.MultiReader(strings.NewReader(text[:cut]), iotest.OneByteReader(strings.NewReader(text[cut:])))))

		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, _ = io.WriteString(packer, text[:cut])
		_ = packer.Flush()
		_, _ = io.WriteString(packer, text[cut:])
		_ = packer.Close()
		unpacked, err := gzip.NewReader(values.Gzip(&packed))
		require.NoError(t, err)
		check(unpacked)
		_, _ = io.Copy(io.Discard, values.Gzip(strings.NewReader(text)))
	})
}
