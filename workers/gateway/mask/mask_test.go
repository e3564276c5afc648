package mask

import (
	"compress/gzip"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var values = Values{"sk-live-12345"}

func TestValueIsMaskedWhereverTheStreamBreaks(t *testing.T) {
	const text = "a sk-live-1 sk-live-12345sk-live-12345 sk-li"
	for cut := range len(text) {
		source := io.MultiReader(strings.NewReader(text[:cut]), strings.NewReader(text[cut:]))
		got, err := io.ReadAll(values.Reader(source))
		require.NoError(t, err)
		assert.Regexp(t, `^a sk-live-1 ([sk*-]{3}\*{10}){2} sk-li$`, string(got))
	}
	got, err := io.ReadAll(iotest.OneByteReader(values.Reader(strings.NewReader(text))))
	require.NoError(t, err)
	assert.Regexp(t, `^a sk-live-1 (sk-\*{10}){2} sk-li$`, string(got))
}

func TestGzipEventsAreNotHeldBack(t *testing.T) {
	source, sink := io.Pipe()
	packer := gzip.NewWriter(sink)
	next := make(chan string, 1)
	go func() {
		for event := range next {
			_, _ = io.WriteString(packer, event)
			_ = packer.Flush()
		}
		sink.CloseWithError(packer.Close())
	}()
	next <- ""
	plain, err := gzip.NewReader(values.Gzip(source))
	require.NoError(t, err)
	for _, event := range []string{"data: sk-live-12345\n\n", "ends in s", strings.Repeat("data: x\n\n", 50)} {
		next <- event
		got := make([]byte, len(event))
		_, err = io.ReadFull(plain, got)
		require.NoError(t, err)
		assert.Equal(t, strings.ReplaceAll(event, values[0], "*************"), string(got))
	}
	close(next)
	rest, err := io.ReadAll(plain)
	assert.NoError(t, err)
	assert.Empty(t, rest)
}
