package input

import (
	"context"
	"database/sql"
	"io"
	"net/url"
	"os"
	"path/filepath"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/sqlite"
)

func database(ctx context.Context, at Place) (*config.Catalog, error) {
	if at.Path == Stdin || !isDatabase(at.Path) {
		return nil, nil
	}
	s, err := sqlite.Load(ctx, at.Path, at.Name, "")
	if err != nil {
		return nil, err
	}
	related, err := relatedImages(ctx, at.Path)
	if err != nil {
		return nil, finding.New(finding.CatalogFileInvalid, at.Name, "its related images cannot be read: %v", err)
	}
	c := config.FromSnapshot(at.Name, s)
	c.EditBundles(func(_ context.Context, b *declcfg.Bundle) error {
		config.AddRelated(b, related[b.Name]...)
		return nil
	})
	return c, nil
}

const databaseMagic = "SQLite format 3\x00"

// isDatabase leaves a pipe unread, and errors to whoever reads the file next.
func isDatabase(name string) bool {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // It was only read.
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(databaseMagic))))
	return string(start) == databaseMagic
}

// relatedImages reads them by bundle. The manager has no use for this table,
// but a mirror needs it: most bundles of a database have no CSV to tell them.
func relatedImages(ctx context.Context, file string) (map[string][]string, error) {
	abs, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	uri := url.URL{Scheme: "file", Path: abs, RawQuery: "mode=ro&immutable=1&_pragma=trusted_schema(off)"}
	db, err := sql.Open("sqlite", uri.String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = db.Close() }() // It was only read.
	// The first schema lacks the table, and a view in its place could run for ever.
	var tables int
	err = db.QueryRowContext(ctx, `SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name = 'related_image' AND rootpage > 0`).Scan(&tables)
	if err != nil || tables == 0 {
		return nil, err
	}
	rows, err := db.QueryContext(ctx, `SELECT operatorbundle_name, image FROM related_image`)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }() // Err tells of faults.
	related := map[string][]string{}
	for rows.Next() {
		var bundle, image sql.NullString
		if err := rows.Scan(&bundle, &image); err != nil {
			return nil, err
		}
		related[bundle.String] = append(related[bundle.String], image.String)
	}
	return related, rows.Err()
}
