package store

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// The failures that callers act on.
var (
	ErrNotFound  = gorm.ErrRecordNotFound
	ErrDuplicate = gorm.ErrDuplicatedKey
)

// Deadlocked reports whether Postgres gave up a statement because two transactions waited for each other.
func Deadlocked(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == "40P01"
}

// Clause narrows, orders or locks a query. None can widen it past its scope.
type Clause struct{ apply func(*gorm.DB) *gorm.DB }

// sqlText can only be given a constant, which keeps users' text out of SQL.
type sqlText string

// Where adds a condition. It is put in parentheses, so an OR stays inside it.
func Where(condition sqlText, args ...any) Clause {
	return Clause{func(q *gorm.DB) *gorm.DB {
		return q.Where(clause.Expr{SQL: "(" + string(condition) + ")", Vars: args})
	}}
}

// ByID is the condition on the id column.
func ByID(id string) Clause { return Where("id = ?", id) }

// If applies a clause only when the condition holds.
func If(condition bool, c Clause) Clause {
	if condition {
		return c
	}
	return Clause{func(q *gorm.DB) *gorm.DB { return q }}
}

// OrderBy sorts the rows.
func OrderBy(order sqlText) Clause {
	return Clause{func(q *gorm.DB) *gorm.DB { return q.Order(string(order)) }}
}

// GroupBy makes Aggregate's expressions apply to each value of a column.
func GroupBy(column sqlText) Clause {
	return Clause{func(q *gorm.DB) *gorm.DB { return q.Group(string(column)) }}
}

// Limit bounds the number of rows.
func Limit(rows int) Clause { return Clause{func(q *gorm.DB) *gorm.DB { return q.Limit(rows) }} }

// Without leaves large columns unread. Commas separate them.
func Without(columns sqlText) Clause {
	return Clause{func(q *gorm.DB) *gorm.DB { return q.Omit(strings.Split(string(columns), ", ")...) }}
}

// ForUpdate locks the rows until the transaction ends, without blocking foreign
// keys to them. SQLite ignores it, as it has one writer anyway.
var ForUpdate = Clause{func(q *gorm.DB) *gorm.DB { return q.Clauses(clause.Locking{Strength: "NO KEY UPDATE"}) }}

// SkipLocked is ForUpdate that passes over the rows which others have locked.
var SkipLocked = Clause{func(q *gorm.DB) *gorm.DB {
	return q.Clauses(clause.Locking{Strength: "NO KEY UPDATE", Options: clause.LockingOptionsSkipLocked})
}}

func query[Row any](tx *Tx, clauses []Clause) *gorm.DB {
	row := new(Row)
	q := tx.gorm.Model(row)
	if _, ok := any(row).(owned); ok && !tx.scope.platform {
		q = q.Where("tenant_id = ?", tx.scope.tenantID)
	}
	for _, c := range clauses {
		q = c.apply(q)
	}
	return q
}

// Get returns one row, or ErrNotFound.
func Get[Row any](tx *Tx, clauses ...Clause) (*Row, error) {
	row := new(Row)
	if err := query[Row](tx, clauses).Take(row).Error; err != nil {
		return nil, err
	}
	return row, nil
}

// Maybe returns one row, or nil.
func Maybe[Row any](tx *Tx, clauses ...Clause) (*Row, error) {
	row, err := Get[Row](tx, clauses...)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return row, err
}

// Count returns how many rows match.
func Count[Row any](tx *Tx, clauses ...Clause) (rows int64, err error) {
	err = query[Row](tx, clauses).Count(&rows).Error
	return rows, err
}

// List returns the matching rows.
func List[Row any](tx *Tx, clauses ...Clause) (rows []Row, err error) {
	err = query[Row](tx, clauses).Find(&rows).Error
	return rows, err
}

// Aggregate selects expressions over the matching rows into Result's fields.
func Aggregate[Row, Result any](tx *Tx, expressions sqlText, clauses ...Clause) (result Result, err error) {
	err = query[Row](tx, clauses).Select(string(expressions)).Scan(&result).Error
	return result, err
}

// Insert adds a row. A tenant's row gets the transaction's tenant.
func Insert[Row any](tx *Tx, row *Row) error {
	if err := tx.claim(row); err != nil {
		return err
	}
	return tx.gorm.Create(row).Error
}

// Upsert adds a row. If its primary key is taken, it applies set to that row instead.
func Upsert[Row any](tx *Tx, row *Row, set Set) error {
	values, err := set.values()
	described := &gorm.Statement{DB: tx.gorm}
	if err := errors.Join(err, tx.claim(row), described.Parse(row)); err != nil {
		return err
	}
	conflict := clause.OnConflict{DoUpdates: clause.Assignments(values)}
	for _, name := range described.Schema.PrimaryFieldDBNames {
		conflict.Columns = append(conflict.Columns, clause.Column{Name: name})
	}
	return tx.gorm.Clauses(conflict).Create(row).Error
}

func (tx *Tx) claim(row any) error {
	o, ok := row.(owned)
	if !ok || (tx.scope.platform && *o.owner() != "") {
		return nil
	}
	if tx.scope.platform || (*o.owner() != "" && *o.owner() != tx.scope.tenantID) {
		return fmt.Errorf("a %T of tenant %q cannot be written in the scope of %q", row, *o.owner(), tx.scope.tenantID)
	}
	*o.owner() = tx.scope.tenantID
	return nil
}

// Write stores the named columns of a row, found by its primary key.
func Write[Row any](tx *Tx, row *Row, columns ...sqlText) error {
	if err := tx.claim(row); err != nil {
		return err
	}
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = string(column)
	}
	result := tx.gorm.Model(row).Select(names).Updates(row)
	if result.Error == nil && result.RowsAffected != 1 {
		return fmt.Errorf("%d rows match a %T: %w", result.RowsAffected, row, ErrNotFound)
	}
	return result.Error
}

// Set holds new values by column.
type Set map[sqlText]any

func (s Set) values() (map[string]any, error) {
	values := map[string]any{}
	for column, value := range s {
		if column == "tenant_id" {
			return nil, errors.New("a row cannot move to another tenant")
		}
		values[string(column)] = value
	}
	return values, nil
}

// Expr is a value that the database computes, for a Set.
func Expr(expression sqlText, args ...any) any { return gorm.Expr(string(expression), args...) }

// Change sets columns of the matching rows, and returns how many there were.
func Change[Row any](tx *Tx, set Set, clauses ...Clause) (int64, error) {
	values, err := set.values()
	if err != nil {
		return 0, err
	}
	result := query[Row](tx, clauses).Updates(values)
	return result.RowsAffected, result.Error
}

// Delete removes the matching rows, and returns how many there were.
func Delete[Row any](tx *Tx, clauses ...Clause) (int64, error) {
	result := query[Row](tx, clauses).Delete(new(Row))
	return result.RowsAffected, result.Error
}

// RequireRoom bounds how many rows of a kind there can be.
func RequireRoom[Row any](tx *Tx, what string, limit int64, clauses ...Clause) error {
	held, err := Count[Row](tx, clauses...)
	if err == nil && held >= limit {
		return problem.New(sdk.CodeConflict, "there can be at most %d %s; remove one first", limit, what)
	}
	return err
}
