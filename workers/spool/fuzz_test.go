package spool

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// A crash can leave anything at the end of a file.
func FuzzATornSpoolStillShips(f *testing.F) {
	for _, seed := range []string{"", "{", "\x00\x00\x00\n", "{}\n", `{"seq":-1}` + "\n{"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, tail []byte) {
		dir := t.TempDir()
		before := open(t, dir)
		require.NoError(t, before.Decide(sized("before", 10), false))
		before.Close()
		names, err := os.ReadDir(dir)
		require.NoError(t, err)
		file, err := os.OpenFile(dir+"/"+names[0].Name(), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		_, _ = file.Write(tail)
		require.NoError(t, file.Close())

		after := open(t, dir)
		require.NoError(t, after.Decide(sized("after", 10), false))
		shipped := drain(t, after)
		require.Equal(t, []string{"before", "after"}, []string{shipped[0].Source, shipped[len(shipped)-1].Source})
	})
}
