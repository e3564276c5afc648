package store

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/bulkhead-sandbox/bulkhead/migrations"
)

// A part is some rows of one table as JSON lines, after a line of column names. It reads the same in either dialect.
const partSize = 4 << 20

// Snapshot is a whole database in one transaction, with no time limit.
type Snapshot struct {
	*Tx
	// Schema is the number of its last migration.
	Schema int64
	// Tables has each after those that it refers to.
	Tables []string
}

func (db *DB) snapshot(ctx context.Context, handle *gorm.DB, work func(Snapshot) error) error {
	catalogue, options := "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rowid", &sql.TxOptions{}
	if db.postgres {
		catalogue = "SELECT relname FROM pg_class WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
		options.Isolation = sql.LevelRepeatableRead
	}
	return handle.WithContext(ctx).Transaction(func(begun *gorm.DB) error {
		s := Snapshot{Tx: &Tx{scope: Platform, gorm: begun, committed: new([]func())}}
		if err := begun.Raw(catalogue).Scan(&s.Tables).Error; err != nil {
			return err
		} else if !slices.Contains(s.Tables, "goose_db_version") {
			return errors.New("no server has used this database; check database and --data-dir")
		}
		err := begun.Raw("SELECT MAX(version_id) FROM goose_db_version").Scan(&s.Schema).Error
		if s.Tables = slices.DeleteFunc(migrations.Tables(), func(table string) bool { return !slices.Contains(s.Tables, table) }); db.postgres && err == nil {
			err = begun.Exec("SELECT set_config('bulkhead.tenant', '*', true)").Error
		}
		if err != nil {
			return err
		}
		return work(s)
	}, options)
}

// Read gives work a database as of one moment. It migrates nothing, so it is safe beside servers of an earlier release.
func Read(ctx context.Context, location string, work func(Snapshot) error) error {
	db, err := dial(ctx, location)
	if err != nil {
		return err
	}
	defer db.Close()
	return db.snapshot(ctx, db.reader, func(s Snapshot) error {
		if err := requireKnown(s.Schema); err != nil {
			return err
		}
		return work(s)
	})
}

// Fill gives work an empty database of that schema, and keeps what it loads only if it succeeds.
func Fill(ctx context.Context, location string, schema int64, work func(Snapshot) error) error {
	if err := requireKnown(schema); err != nil {
		return fmt.Errorf("the backup: %w", err)
	}
	db, err := dial(ctx, location)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := db.migrate(ctx, schema); err != nil {
		return err
	}
	return db.snapshot(ctx, db.writer, func(s Snapshot) error {
		var used bool
		if err := s.gorm.Raw("SELECT EXISTS (SELECT 1 FROM tenants) OR EXISTS (SELECT 1 FROM workers)").Scan(&used).Error; err != nil {
			return err
		} else if used || s.Schema != schema {
			return errors.New("a server has used this database; restore into a new one")
		}
		for _, table := range slices.Backward(s.Tables) {
			err = cmp.Or(err, s.gorm.Exec("DELETE FROM "+table).Error)
		}
		if err != nil {
			return err
		}
		return work(s)
	})
}

type kind int

const (
	kindText kind = iota
	kindInteger
	kindBoolean
	kindBytes
	kindTime
)

var kinds = map[string]kind{
	"INT8": kindInteger, "INTEGER": kindInteger, "BIGINT": kindInteger, "BOOL": kindBoolean, "BOOLEAN": kindBoolean,
	"BYTEA": kindBytes, "BLOB": kindBytes, "TIMESTAMPTZ": kindTime, "DATETIME": kindTime,
}

// rawText stands for text that JSON would alter.
type rawText struct {
	Base64 []byte `json:"base64"`
}

func (k kind) dump(value any) any {
	if raw, ok := value.([]byte); ok && k != kindBytes {
		value = string(raw)
	}
	switch v := value.(type) {
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	case string:
		if k == kindBytes {
			return k.dump([]byte(v))
		} else if !utf8.ValidString(v) {
			return rawText{[]byte(v)}
		}
	case int64:
		if k == kindBoolean {
			return v != 0
		}
	case time.Time:
		return v.UTC()
	}
	return value
}

func decoded[Value any](encoded json.RawMessage) (value Value, err error) {
	err = json.Unmarshal(encoded, &value)
	return value, err
}

func (k kind) load(encoded json.RawMessage) (any, error) {
	switch {
	case string(encoded) == "null":
		return nil, nil
	case k == kindInteger:
		return decoded[int64](encoded)
	case k == kindBoolean:
		return decoded[bool](encoded)
	case k == kindBytes:
		return decoded[[]byte](encoded)
	case k == kindTime:
		return decoded[time.Time](encoded)
	case encoded[0] == '{':
		raw, err := decoded[rawText](encoded)
		return string(raw.Base64), err
	default:
		return decoded[string](encoded)
	}
}

func describe(rows *sql.Rows) (names []string, of []kind, _ error) {
	columns, err := rows.ColumnTypes()
	for _, column := range columns {
		names, of = append(names, column.Name()), append(of, kinds[column.DatabaseTypeName()])
	}
	return names, of, err
}

// Dump passes on a table in parts, and returns how many rows it has.
func (s Snapshot) Dump(table string, take func(part []byte) error) (count int64, _ error) {
	rows, err := s.gorm.Raw("SELECT * FROM " + table + migrations.ParentsFirst[table]).Rows()
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	names, of, err := describe(rows)
	var part bytes.Buffer
	encoder, values, targets := json.NewEncoder(&part), make([]any, len(names)), make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	for ; err == nil && rows.Next(); count++ {
		if err = rows.Scan(targets...); part.Len() == 0 {
			_ = encoder.Encode(names)
		}
		for i := range values {
			values[i] = of[i].dump(values[i])
		}
		if err = cmp.Or(err, encoder.Encode(values)); err == nil && part.Len() >= partSize {
			err = take(part.Bytes())
			part.Reset()
		}
	}
	if err = cmp.Or(err, rows.Err()); err == nil && part.Len() > 0 {
		err = take(part.Bytes())
	}
	return count, err
}

// kindsOf also makes sure that names from a backup are this schema's, before they go into a statement.
func (s Snapshot) kindsOf(table string, wanted []string) (wantedKinds []kind, _ error) {
	if !slices.Contains(s.Tables, table) {
		return nil, fmt.Errorf("there is no table %.100q", table)
	}
	rows, err := s.gorm.Raw("SELECT * FROM " + table + " LIMIT 0").Rows()
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, of, err := describe(rows)
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return nil, cmp.Or(err, fmt.Errorf("%s has no column %.100q", table, name))
		}
		wantedKinds = append(wantedKinds, of[slices.Index(names, name)])
	}
	return wantedKinds, cmp.Or(err, rows.Err())
}

// Load inserts one part, and returns how many rows it had.
func (s Snapshot) Load(table string, part io.Reader) (count int64, _ error) {
	var names []string
	decoder := json.NewDecoder(part)
	errNames := decoder.Decode(&names)
	of, err := s.kindsOf(table, names)
	for err = cmp.Or(errNames, err); err == nil && decoder.More(); {
		var tuples []string
		var args []any
		for ; err == nil && len(args) < 256 && decoder.More(); count++ {
			var row []json.RawMessage
			if err = decoder.Decode(&row); err == nil && len(row) != len(names) {
				return count, fmt.Errorf("a row of %s has %d values for %d columns", table, len(row), len(names))
			}
			marks := make([]string, len(row))
			for i, encoded := range row {
				value, failed := of[i].load(encoded)
				args, err = append(args, value), cmp.Or(err, failed)
				marks[i] = fmt.Sprint("$", len(args))
			}
			tuples = append(tuples, "("+strings.Join(marks, ",")+")")
		}
		if statement := s.gorm.Statement; err == nil {
			_, err = statement.ConnPool.ExecContext(statement.Context, `INSERT INTO `+table+` ("`+strings.Join(names, `","`)+`") VALUES `+strings.Join(tuples, ","), args...)
		}
	}
	return count, err
}
