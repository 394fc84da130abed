// Package sqlitetest makes catalog databases for tests, in the last schema that opm wrote.
package sqlitetest

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/operator-registry/pkg/api"
	_ "modernc.org/sqlite" // The driver.
)

// Label names the database of a catalog image.
const Label = "operators.operatorframework.io.index.database.v1"

const schema = `
CREATE TABLE package (name TEXT PRIMARY KEY, default_channel TEXT);
CREATE TABLE channel (name TEXT, package_name TEXT, head_operatorbundle_name TEXT, PRIMARY KEY(name, package_name));
CREATE TABLE channel_entry (entry_id INTEGER PRIMARY KEY, channel_name TEXT, package_name TEXT, operatorbundle_name TEXT, replaces INTEGER, depth INTEGER);
CREATE TABLE operatorbundle (name TEXT PRIMARY KEY, csv TEXT, bundle TEXT, bundlepath TEXT, skiprange TEXT, version TEXT, replaces TEXT, skips TEXT);
CREATE TABLE properties (type TEXT, value TEXT, operatorbundle_name TEXT, operatorbundle_version TEXT, operatorbundle_path TEXT);
CREATE TABLE dependencies (type TEXT, value TEXT, operatorbundle_name TEXT, operatorbundle_version TEXT, operatorbundle_path TEXT);
CREATE TABLE deprecated (operatorbundle_name TEXT PRIMARY KEY);`

// Database returns a file that has one package with one channel, those of the
// bundles. Each replaces the one before it. The statements run last.
func Database(tb testing.TB, bundles []*api.Bundle, statements ...string) []byte {
	tb.Helper()
	file := filepath.Join(tb.TempDir(), "index.db")
	db, err := sql.Open("sqlite", file+"?_pragma=synchronous(off)")
	must(tb, err)
	exec := func(statement string, args ...any) int64 {
		tb.Helper()
		result, err := db.ExecContext(tb.Context(), statement, args...)
		must(tb, err)
		id, err := result.LastInsertId()
		must(tb, err)
		return id
	}
	head := bundles[len(bundles)-1]
	exec(schema)
	exec(`INSERT INTO package VALUES (?, ?)`, head.PackageName, head.ChannelName)
	exec(`INSERT INTO channel VALUES (?, ?, ?)`, head.ChannelName, head.PackageName, head.CsvName)
	entry := func(name string, replaces *int64, depth int) *int64 {
		return new(exec(`INSERT INTO channel_entry VALUES (NULL, ?, ?, ?, ?, ?)`, head.ChannelName, head.PackageName, name, replaces, depth))
	}
	var older *int64
	for i, b := range bundles {
		depth := len(bundles) - 1 - i
		for _, skipped := range b.Skips {
			entry(b.CsvName, entry(skipped, nil, depth+1), depth+1)
		}
		older = entry(b.CsvName, older, depth)
		exec(`INSERT INTO operatorbundle VALUES (?, ?, ?, ?, ?, ?, ?, ?)`, b.CsvName, []byte(b.CsvJson), []byte(strings.Join(b.Object, "\n")),
			b.BundlePath, b.SkipRange, b.Version, b.Replaces, strings.Join(b.Skips, ","))
		for _, p := range b.Properties {
			exec(`INSERT INTO properties VALUES (?, ?, ?, ?, ?)`, p.Type, p.Value, b.CsvName, b.Version, b.BundlePath)
		}
		for _, d := range b.Dependencies {
			exec(`INSERT INTO dependencies VALUES (?, ?, ?, ?, ?)`, d.Type, d.Value, b.CsvName, b.Version, b.BundlePath)
		}
	}
	for _, statement := range statements {
		exec(statement)
	}
	must(tb, db.Close())
	data, err := os.ReadFile(file)
	must(tb, err)
	return data
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
