package fbc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

const (
	ignoreFile = ".indexignore"
	// maxPatterns bounds the patterns that each file is matched against.
	maxPatterns = 1000
	maxDepth    = 32
)

var errNotRegular = errors.New("is not a regular file")

type file struct {
	// name is slash-separated, below the root.
	name string
	size int64
}

type walker struct {
	root   *os.Root
	limits limits
	report func(catalog.Problem)

	files   []file
	entries int
	size    int64
	// seen has the real paths, so that links cause neither loops nor repeats.
	seen map[string]bool
}

// place is a directory on the walk.
type place struct {
	name, real string
	parts      []string
	patterns   []gitignore.Pattern
}

// listFiles returns the files of the catalog. It follows links that stay inside
// the root, of which a mounted ConfigMap consists.
func listFiles(ctx context.Context, root *os.Root, limits limits, report func(catalog.Problem)) ([]file, error) {
	top, err := filepath.EvalSymlinks(root.Name())
	if err != nil {
		return nil, err
	}
	w := &walker{root: root, limits: limits, report: report, seen: map[string]bool{top: true}}
	err = w.walk(ctx, place{name: ".", real: top})
	return w.files, err
}

// walk enters ignored directories too. Unlike git, opm lets a "!" pattern take
// back a file below one.
func (w *walker) walk(ctx context.Context, dir place) error {
	entries, err := bundle.ReadDir(w.root.FS(), dir.name)
	if err != nil && dir.name == "." {
		return err
	}
	if err != nil {
		w.fault(dir, true, err)
	}
	if w.entries += len(entries); w.entries > w.limits.entries {
		return overLimit("%d files and directories", int64(w.limits.entries))
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ignoreFile }) {
		if dir.patterns, err = w.patterns(dir); err != nil {
			// Going on would publish what the file is there to hold back.
			return unreadable(path.Join(dir.name, ignoreFile), err)
		}
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if bundle.Ignored(entry.Name()) && (!entry.IsDir() || strings.HasPrefix(entry.Name(), ".")) {
			continue
		}
		if err := w.visit(ctx, dir.child(entry.Name()), entry); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) visit(ctx context.Context, at place, entry fs.DirEntry) error {
	info, err := w.root.Stat(at.name)
	if err == nil && entry.Type()&fs.ModeSymlink != 0 {
		at.real, err = filepath.EvalSymlinks(at.real)
	}
	switch {
	case err != nil:
		w.fault(at, false, err)
	case w.seen[at.real]:
	case info.IsDir() && len(at.parts) > maxDepth:
		w.fault(at, true, fmt.Errorf("is nested deeper than the limit of %d directories", maxDepth))
	case info.IsDir():
		w.seen[at.real] = true
		return w.walk(ctx, at)
	case !info.Mode().IsRegular():
		w.fault(at, false, errNotRegular)
	case !at.ignored(false):
		w.seen[at.real] = true
		w.files = append(w.files, file{at.name, info.Size()})
		if w.size += info.Size(); w.size > w.limits.content {
			return overLimit("%d MiB of content", w.limits.content>>20)
		}
	}
	return nil
}

func (w *walker) fault(at place, isDir bool, err error) {
	if !at.ignored(isDir) {
		w.report(catalog.Problem{Package: packageOf(at.name, nil), Finding: unreadable(at.name, err)})
	}
}

// patterns returns those in force in dir, with its own last.
func (w *walker) patterns(dir place) ([]gitignore.Pattern, error) {
	data, err := bundle.ReadFile(w.root.FS(), path.Join(dir.name, ignoreFile))
	if err != nil {
		return nil, err
	}
	text, err := decodeText().Bytes(data)
	if err != nil {
		return nil, err
	}
	patterns := slices.Clip(dir.patterns)
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		if patterns = append(patterns, gitignore.ParsePattern(line, dir.parts)); len(patterns) > maxPatterns {
			return nil, fmt.Errorf("has more than the limit of %d patterns, with those of its parents", maxPatterns)
		}
	}
	return patterns, nil
}

func (p place) child(name string) place {
	return place{path.Join(p.name, name), filepath.Join(p.real, name), append(slices.Clip(p.parts), name), p.patterns}
}

func (p place) ignored(isDir bool) bool {
	return gitignore.NewMatcher(p.patterns).Match(p.parts, isDir)
}

// unreadable leaves out the manager's own path to the file.
func unreadable(name string, err error) *finding.Finding {
	f := bundle.Unreadable(name, err)
	f.Code = finding.CatalogFileInvalid
	return f
}
