package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/davit/davit/internal/bundle"
)

// database reads a file that anyone may have made. It only ever scans stored
// columns of plain tables, with no join or sort, so that nothing the file
// defines is evaluated and the cost grows with its size alone.
type database struct {
	pool *sql.DB
	conn *sql.Conn
}

// maxStatement bounds each definition in the schema, which SQLite parses on opening.
const maxStatement = 64 << 10

func open(ctx context.Context, file string) (*database, error) {
	abs, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	// immutable keeps SQLite from looking for, or making, files beside this one.
	uri := url.URL{Scheme: "file", Path: abs, RawQuery: "mode=ro&immutable=1"}
	db := &database{}
	if db.pool, err = sql.Open("sqlite", uri.String()); err != nil {
		return nil, err
	}
	if db.conn, err = db.pool.Conn(ctx); err != nil {
		return nil, errors.Join(err, db.pool.Close())
	}
	_, lengthErr := sqlite.Limit(db.conn, sqlite3.SQLITE_LIMIT_LENGTH, bundle.MaxSize)
	_, statementErr := sqlite.Limit(db.conn, sqlite3.SQLITE_LIMIT_SQL_LENGTH, maxStatement)
	_, err = db.conn.ExecContext(ctx, "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
	if err := errors.Join(lengthErr, statementErr, err); err != nil {
		db.close()
		return nil, err
	}
	return db, nil
}

func (db *database) close() { _, _ = db.conn.Close(), db.pool.Close() } // It was only read.

// columns returns the stored columns of a table, and none for anything else.
func (db *database) columns(ctx context.Context, table string) ([]string, error) {
	var names []string
	// Views and virtual tables have no root page.
	const plain = `SELECT name FROM sqlite_schema WHERE type = 'table' AND name = ? AND rootpage > 0 AND sql LIKE 'CREATE TABLE %'`
	found := false
	err := db.query(ctx, plain, 1, func([]string) error { found = true; return nil }, table)
	if err != nil || !found {
		return nil, err
	}
	err = db.query(ctx, `SELECT name FROM pragma_table_xinfo(?) WHERE hidden = 0`, 1, func(row []string) error {
		names = append(names, row[0])
		return nil
	}, table)
	return names, err
}

// scan passes each row of a table as text. NULL is empty, and so is a column
// that this version of the schema lacks. A table that it lacks has no rows.
func (db *database) scan(ctx context.Context, table string, columns []string, take func(row []string) error) error {
	present, err := db.columns(ctx, table)
	if err != nil || len(present) == 0 {
		return err
	}
	selected := slices.Clone(columns)
	for i, column := range selected {
		if !slices.Contains(present, column) {
			selected[i] = "NULL"
		}
	}
	// Table and columns are this package's constants.
	return db.query(ctx, fmt.Sprintf("SELECT %s FROM %s NOT INDEXED", strings.Join(selected, ", "), table), len(columns), take)
}

func (db *database) query(ctx context.Context, query string, width int, take func(row []string) error, args ...any) error {
	rows, err := db.conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err has what counts.
	values, into, row := make([]sql.NullString, width), make([]any, width), make([]string, width)
	for i := range values {
		into[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		for i, value := range values {
			row[i] = value.String
		}
		if err := take(row); err != nil {
			return err
		}
	}
	return rows.Err()
}
