package turns

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyItsOwnKeyWaits(t *testing.T) {
	var turns ByKey
	first, err := turns.Take(t.Context(), "a", 1)
	require.NoError(t, err)
	other, err := turns.Take(t.Context(), "b", 1)
	require.NoError(t, err)
	impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err = turns.Take(impatient, "a", 1)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	go first()
	second, err := turns.Take(t.Context(), "a", 1)
	require.NoError(t, err)
	for _, done := range []func(){first, second, other} {
		done()
	}
	require.Empty(t, turns.lines)
}
