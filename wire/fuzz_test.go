package wire

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzFrame(f *testing.F) {
	for _, frame := range []Frame{JSONFrame(FrameStart, Started{PID: 7}), {FrameStdout, []byte("a")}, GapFrame(9), GapFrame(-1), {FrameGap, []byte{1}}} {
		f.Add(frame.Append(nil))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		frame, err := ReadFrame(bytes.NewReader(sent))
		if err != nil {
			return
		}
		require.Equal(t, sent[:frame.Size()], frame.Append(nil))
		require.GreaterOrEqual(t, frame.Span(), int64(0))
		if frame.Span() > 1 {
			require.Equal(t, frame.Span()-1, frame.Skip(1).Span())
		}
	})
}
