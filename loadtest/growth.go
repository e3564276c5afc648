package main

import (
	"context"
	"errors"
	"iter"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// firstPage reads no further than the first item.
func firstPage[Item any](items iter.Seq2[Item, error]) error {
	for _, err := range items {
		return err
	}
	return errors.New("the list is empty")
}

// measureGrowth compares two deployments, of which one has stored ten times the sessions and records.
func measureGrowth(ctx context.Context, results *report, large *devproc.Dev) error {
	return withDev(large.Program, func(small *devproc.Dev) error {
		const records = 300_000
		past := madeUpSessions(pastSessions)
		if err := errors.Join(writeHistory(ctx, small, past[:pastSessions/10], records/10), writeHistory(ctx, large, past, records)); err != nil {
			return err
		}
		worst := 0.0
		for _, call := range []struct {
			name string
			do   func(*sdk.Client) error
		}{
			{"list", func(c *sdk.Client) error { return firstPage(c.ListSessions(ctx, sdk.SessionFilter{})) }},
			{"search", func(c *sdk.Client) error {
				return errors.Join(firstPage(c.SearchRecords(ctx, sdk.RecordFilter{SessionID: past[0].ID})),
					firstPage(c.SearchRecords(ctx, sdk.RecordFilter{Types: []string{sdk.RecordSessionCreate}, Newest: true})),
					firstPage(c.SearchRecords(ctx, sdk.RecordFilter{Text: "file7.c", Newest: true})))
			}},
			{"create", func(c *sdk.Client) error { _, err := governed{c}.create(ctx); return err }},
		} {
			after, before, err := alternate(21, func() error { return call.do(large.Client) }, func() error { return call.do(small.Client) })
			if err != nil {
				return err
			}
			worst = max(worst, results.versus("growth_"+call.name, after, before, "before"))
		}
		results.Ratios["growth"] = worst
		results.expect("growth", worst, 1.3)
		return nil
	})
}
