package e2b

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

func TestAShortPageIsNotTheLast(t *testing.T) {
	pages := map[string]*sdk.Page[int]{"": {Items: []int{1}, NextCursor: "a"}, "a": {Items: []int{2}}}
	list := func(paging store.Paging) (*sdk.Page[int], error) { return pages[paging.Cursor], nil }
	all, err := gather(list)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2}, all)

	pages["a"] = &sdk.Page[int]{NextCursor: "a"}
	_, err = gather(list)
	assert.True(t, sdk.HasCode(err, sdk.CodeTooLarge), "%v", err)
}
