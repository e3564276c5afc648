package e2b

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	maxPage = 100
	// maxGathered bounds a list that E2B's API does not page.
	maxGathered = 20_000
)

type lister[Item any] func(store.Paging) (*sdk.Page[Item], error)

// paged answers with the page that the query asks for.
func paged[Item, Shown any](c call, list lister[Item], show func(Item) (Shown, error)) (any, error) {
	query := c.r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, problem.Invalid("limit", "must be from 1 to %d", maxPage)
	}
	page, err := list(store.Paging{Cursor: query.Get("nextToken"), Limit: limit})
	if err != nil {
		return nil, err
	} else if page.NextCursor != "" {
		c.w.Header().Set("X-Next-Token", page.NextCursor)
	}
	return showAll(page.Items, show)
}

func showAll[Item, Shown any](items []Item, show func(Item) (Shown, error)) (_ []Shown, err error) {
	shown := make([]Shown, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		shown[i], err = show(items[i])
	}
	return shown, err
}

// gather reads every page.
func gather[Item any](list lister[Item]) (all []Item, _ error) {
	// A guest could send empty pages for ever.
	const maxPages = 200
	for paging, pages := (store.Paging{Limit: store.MaxPage}), 1; ; pages++ {
		page, err := list(paging)
		if err != nil {
			return nil, err
		}
		if all, paging.Cursor = append(all, page.Items...), page.NextCursor; len(all) > maxGathered || pages > maxPages {
			return nil, tooMany()
		} else if paging.Cursor == "" {
			return all, nil
		}
	}
}

func tooMany() error {
	return problem.New(sdk.CodeTooLarge, "the list has more than %d entries; ask for less, or page through it with the native API", maxGathered)
}

// ascending pages a list by a key, from the lowest, which takes reading all of it.
func ascending[Item any](list lister[Item], keep func(Item) bool, cursor func(Item) string) lister[Item] {
	return func(paging store.Paging) (*sdk.Page[Item], error) {
		all, err := gather(list)
		rest := slices.DeleteFunc(all, func(item Item) bool { return !keep(item) || cursor(item) <= paging.Cursor })
		slices.SortFunc(rest, func(a, b Item) int { return strings.Compare(cursor(a), cursor(b)) })
		page := &sdk.Page[Item]{Items: rest[:min(len(rest), paging.Limit)]}
		if len(rest) > paging.Limit {
			page.NextCursor = cursor(rest[paging.Limit-1])
		}
		return page, err
	}
}
