package sessions

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// Whatever a kernel says, what is made of it can be sent to a client.
func FuzzDisplay(f *testing.F) {
	for _, seed := range []string{
		`{"execution_count":1}`, `{"exception":{"name":"\xff"}}`, `{"result":{"text":"a","png":"UE5H","json":{"a":1e999}}}`,
		`{"result":{"table":{"columns":["a"],"rows":[[18446744073709551616]],"total_rows":1}}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		sent, err := json.Marshal(parseDisplay(line))
		require.NoError(t, err)
		require.True(t, utf8.Valid(sent))
	})
}
