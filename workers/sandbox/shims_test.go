package sandbox

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShimsAreSharedWithinATenantAndABound(t *testing.T) {
	all, sizes := newShims(), map[string]int{}
	var names []Name
	for i := range 4*perShim + 2 {
		names = append(names, Name{TenantID: fmt.Sprint("tenant", i%2), ID: fmt.Sprint(i)})
		group, settle := all.join(names[i])
		settle(true)
		sizes[names[i].TenantID+group]++
	}
	counts := map[int]int{}
	for _, size := range sizes {
		counts[size]++
	}
	assert.Equal(t, map[int]int{perShim: 4, 1: 2}, counts)
	for _, name := range names {
		require.NoError(t, failure(all.leave(t.Context(), name)))
	}
	assert.Zero(t, len(all.open)+len(all.serving))
}

func TestAShimsLastTaskStaysForThoseThatAreJoining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, first := newShims(), Name{"tenant", "first"}
		group, settleFirst := all.join(first)
		early, failEarly := all.join(Name{"tenant", "early"})
		require.NotEqual(t, group, early, "that shim has no task yet")
		failEarly(false)
		settleFirst(true)
		joined, settle := all.join(Name{"tenant", "second"})
		require.Equal(t, group, joined)

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, failure(all.leave(brief, first)), context.DeadlineExceeded)
		late, _ := all.join(Name{"tenant", "late"})
		require.NotEqual(t, group, late)
		time.AfterFunc(time.Second, func() { settle(true) })
		require.NoError(t, failure(all.leave(t.Context(), first)))
	})
}

func failure(_ string, err error) error { return err }
