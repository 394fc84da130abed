package image

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/fbc"
	"github.com/davit/davit/internal/source/packagemanifest"
	"github.com/davit/davit/internal/source/sqlite"
	"github.com/davit/davit/internal/source/unpack"
)

// databaseFile is an entry's copy of a SQLite catalog. The other formats pass over dot-files.
const databaseFile = ".index.db"

func databasePart(file string) selection {
	file = path.Join("/", file)
	missing := finding.New(finding.ImageContentInvalid, "", "it lacks the database %.200q that its label names", file).
		WithRemedy("correct the label %s", labelDatabase)
	return selection{root: file, dirs: []string{file}, file: databaseFile, missing: missing}
}

// OpenCatalog loads what PullCatalog has copied: a SQLite database, package
// manifests or a file-based catalog. Errors are findings.
func OpenCatalog(ctx context.Context, image string, entry unpack.Entry) (*source.Snapshot, error) {
	snapshot, err := openAnyFormat(ctx, entry)
	if err != nil {
		return nil, unreadable(image, "catalog", err)
	}
	return snapshot, nil
}

func openAnyFormat(ctx context.Context, entry unpack.Entry) (*source.Snapshot, error) {
	database := filepath.Join(entry.Files(), databaseFile)
	if _, err := os.Stat(database); err == nil {
		return sqlite.Load(ctx, database, "the database", entry.Index())
	}
	snapshot, err := packagemanifest.Load(ctx, entry.Files(), entry.Index())
	if errors.Is(err, packagemanifest.ErrNoPackages) {
		return fbc.Load(ctx, entry.Files(), entry.Index())
	}
	return snapshot, err
}
