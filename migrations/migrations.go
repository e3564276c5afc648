// Package migrations holds the schema as goose SQL, once for each dialect.
//
// A table that holds a tenant's data has tenant_id in its primary key and in
// every foreign key, and on Postgres is passed to the procedure isolate. A table
// refers only to those that were created before it, which is the order of a backup.
package migrations

import (
	"embed"
	"io/fs"
	"regexp"
)

// Files has a directory for each dialect: sqlite and postgres.
//
//go:embed sqlite/*.sql postgres/*.sql
var Files embed.FS

// ParentsFirst orders the rows of each table that refers to itself.
var ParentsFirst = map[string]string{"task_tokens": " ORDER BY LENGTH(COALESCE(lineage, ''))"}

func names() []string {
	all, _ := fs.Glob(Files, "sqlite/*.sql") // the pattern is sound
	return all
}

// Latest is the number of the last migration.
func Latest() int64 { return int64(len(names())) }

// Tables returns every table, in the order of creation.
func Tables() (tables []string) {
	creation := regexp.MustCompile(`CREATE TABLE (\w+)`)
	for _, name := range names() {
		source, _ := Files.ReadFile(name)
		for _, found := range creation.FindAllSubmatch(source, -1) {
			tables = append(tables, string(found[1]))
		}
	}
	return tables
}
