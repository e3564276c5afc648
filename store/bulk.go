package store

import (
	"errors"
	"strconv"
	"strings"

	"gorm.io/gorm"
)

// rowsPerStatement is modest, since SQLite's driver binds in quadratic time.
const rowsPerStatement = 8

// InsertMany adds rows of the transaction's tenant, given as the values of the
// columns. It spares each row GORM's reflection, which would be most of its cost.
func InsertMany[Row any](tx *Tx, columns sqlText, rows [][]any) error {
	described := &gorm.Statement{DB: tx.gorm}
	if err := described.Parse(new(Row)); err != nil {
		return err
	}
	if tx.scope.platform {
		return errors.New("InsertMany needs a tenant's scope")
	}
	size, pool, ctx := rowsPerStatement, tx.gorm.Statement.ConnPool, tx.gorm.Statement.Context
	if tx.postgres() {
		size = 256 // there, the round trip is the cost
	}
	for len(rows) > 0 {
		size = min(size, len(rows))
		statement, err := pool.PrepareContext(ctx, tx.insertStatement(described.Table, columns, size, len(rows[0])+1))
		if err != nil {
			return err
		}
		var args []any
		for ; len(rows) >= size && err == nil; rows = rows[size:] {
			args = args[:0]
			for _, row := range rows[:size] {
				args = append(append(args, tx.scope.tenantID), row...)
			}
			_, err = statement.ExecContext(ctx, args...)
		}
		if err := errors.Join(err, statement.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) postgres() bool { return tx.gorm.Name() == "postgres" }

func (tx *Tx) insertStatement(table string, columns sqlText, rows, width int) string {
	tuples := make([]string, rows)
	for row := range tuples {
		marks := make([]string, width)
		for i := range marks {
			if marks[i] = "?"; tx.postgres() {
				marks[i] = "$" + strconv.Itoa(row*width+i+1)
			}
		}
		tuples[row] = "(" + strings.Join(marks, ",") + ")"
	}
	return "INSERT INTO " + table + " (tenant_id, " + string(columns) + ") VALUES " + strings.Join(tuples, ",")
}
