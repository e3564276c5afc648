package store

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"
)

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
	// SQLite's driver binds in quadratic time. On Postgres, the round trip is the cost.
	size, values := 32, sqliteValues
	if tx.gorm.Name() == "postgres" {
		size, values = 256, postgresValues
	}
	// The transaction has the timeout. Watching it again for each statement takes a goroutine.
	ctx := context.WithoutCancel(tx.gorm.Statement.Context)
	for chunk := range slices.Chunk(rows, size) {
		source, args := values(tx.scope.tenantID, chunk)
		if _, err := tx.gorm.Statement.ConnPool.ExecContext(ctx, "INSERT INTO "+described.Table+" (tenant_id, "+string(columns)+") "+source, args...); err != nil {
			return err
		}
	}
	return nil
}

func postgresValues(tenantID string, rows [][]any) (_ string, args []any) {
	args, tuples := []any{tenantID}, make([]string, len(rows))
	for i, row := range rows {
		marks := []string{"$1"}
		for _, value := range row {
			args = append(args, value)
			marks = append(marks, "$"+strconv.Itoa(len(args)))
		}
		tuples[i] = "(" + strings.Join(marks, ",") + ")"
	}
	return "VALUES " + strings.Join(tuples, ","), args
}

// sqliteValues names a value only once if all rows share it. The driver compiles
// each statement afresh, at a cost for each value.
func sqliteValues(tenantID string, rows [][]any) (_ string, args []any) {
	args, selected := []any{tenantID}, "SELECT ?"
	var varying []int
	for column, first := range rows[0] {
		if _, isBytes := first.([]byte); isBytes || column == 0 || slices.ContainsFunc(rows, func(row []any) bool { return row[column] != first }) {
			varying = append(varying, column)
			selected += ",column" + strconv.Itoa(len(varying))
		} else {
			args, selected = append(args, first), selected+",?"
		}
	}
	for _, row := range rows {
		for _, column := range varying {
			args = append(args, row[column])
		}
	}
	tuple := "(?" + strings.Repeat(",?", len(varying)-1) + ")"
	return selected + " FROM (VALUES " + tuple + strings.Repeat(","+tuple, len(rows)-1) + ")", args
}
