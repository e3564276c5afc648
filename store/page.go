package store

import (
	"errors"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// MaxPage is the largest Paging.Limit.
const MaxPage = 1000

// Paging asks for one page of a list.
type Paging struct {
	Cursor string `query:"cursor" maxLength:"512" doc:"next_cursor of the page before"`
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

// Listed is a row that the API lists as an Item.
type Listed[Item any] interface {
	// View returns the row's ID, and the row as the API shows it.
	View() (id string, item Item)
}

// Page lists rows newest first. IDs sort by time, so the cursor is the last ID.
func Page[Row Listed[Item], Item any](tx *Tx, paging Paging, clauses ...Clause) (*sdk.Page[Item], error) {
	return PageOf(tx, paging, func(row *Row) (string, *Item, error) {
		id, item := (*row).View()
		return id, &item, nil
	}, clauses...)
}

// PageOf is Page for rows that need more than themselves to be shown.
func PageOf[Row, Item any](tx *Tx, paging Paging, show func(*Row) (id string, _ *Item, _ error), clauses ...Clause) (*sdk.Page[Item], error) {
	if paging.Cursor != "" && !ids.Valid(paging.Cursor) {
		return nil, BadCursor()
	}
	rows, err := List[Row](tx, append(clauses,
		If(paging.Cursor != "", Where("id < ?", paging.Cursor)), OrderBy("id DESC"), Limit(paging.Limit+1))...)
	page := &sdk.Page[Item]{Items: []Item{}}
	for i := range min(len(rows), paging.Limit) {
		id, item, err := show(&rows[i])
		if err != nil {
			return nil, err
		}
		if page.Items = append(page.Items, *item); len(rows) > paging.Limit {
			page.NextCursor = id
		}
	}
	return page, err
}

// ItemOf returns a row as the API shows it.
func ItemOf[Item any](row Listed[Item]) *Item {
	_, item := row.View()
	return &item
}

// Show is ItemOf for the result of a call that can fail.
func Show[Row Listed[Item], Item any](row *Row, err error) (*Item, error) {
	if err != nil {
		return nil, err
	}
	return ItemOf(*row), nil
}

// Find returns the row with an ID that a user gave, or the API's not_found.
func Find[Row any](tx *Tx, resource, id string, clauses ...Clause) (*Row, error) {
	if !ids.Valid(id) {
		return nil, problem.NotFound(resource)
	}
	row, err := Get[Row](tx, append(clauses, ByID(id))...)
	if errors.Is(err, ErrNotFound) {
		return nil, problem.NotFound(resource)
	}
	return row, err
}

// BadCursor is the error for a cursor that a list cannot read.
func BadCursor() error { return problem.Invalid("cursor", "not one that this list gave out") }
