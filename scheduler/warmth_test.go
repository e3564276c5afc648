package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func TestWarmthIsUsedUpReplacedAndForgotten(t *testing.T) {
	var w Warmth
	w.Hear("a", []wire.Warm{{Shape: "small", Ready: 1}, {Shape: "large", Ready: 2}}, time.Hour)
	w.Hear("b", []wire.Warm{{Shape: "small", Ready: 1}}, time.Hour)
	require.ElementsMatch(t, []string{"a", "b"}, w.Holders("small"))
	w.Take("small", "a")
	require.Equal(t, []string{"b"}, w.Holders("small"))
	w.Hear("a", []wire.Warm{{Shape: "other", Ready: 1}}, time.Millisecond)
	require.Empty(t, w.Holders("large"))
	require.Eventually(t, func() bool { return len(w.Holders("other")) == 0 }, time.Minute, time.Millisecond)
}
