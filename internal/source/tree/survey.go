package tree

import (
	"context"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
)

const (
	ciFile       = "ci.yaml"
	templatesDir = "catalog-templates"
	releaseFile  = "release-config.yaml"

	// maxDepth is how far down a bundle is looked for. The deepest in use is
	// operators/PACKAGE/VERSION/bundle.
	maxDepth = 6
	// maxDirectories bounds the search, in case it is aimed at a home directory.
	maxDirectories = 100_000
)

var versionName = regexp.MustCompile(`^v?\d`)

// layout is where the bundles of a tree are.
type layout struct {
	bundles  []string
	problems []*finding.Finding

	fsys fs.FS
	// visited keeps a symbolic link from showing a directory twice.
	visited map[fileID]bool
	// certain is set by what a file-based catalog would not have.
	certain bool
}

// survey returns ErrNoBundles for what may be a catalog of another format.
func survey(ctx context.Context, fsys fs.FS) (*layout, error) {
	l := &layout{fsys: fsys, visited: map[fileID]bool{}}
	info, err := fs.Stat(fsys, ".")
	if err != nil {
		return nil, bundle.Unreadable(".", err)
	}
	l.visited[identify(info)] = true
	if _, err := l.visit(ctx, ".", 0); err != nil {
		return nil, err
	}
	if !l.certain {
		return nil, ErrNoBundles
	}
	return l, nil
}

// visit reports whether dir has files but no bundle in or below it.
func (l *layout) visit(ctx context.Context, dir string, depth int) (loose bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if len(l.visited) > maxDirectories {
		return false, finding.New(finding.CatalogLimitExceeded, "", "the catalog has more than the limit of %d directories", maxDirectories)
	}
	entries, err := fs.ReadDir(l.fsys, dir)
	if err != nil {
		l.problems = append(l.problems, bundle.Unreadable(dir, err))
		return false, nil
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return bundle.Ignored(e.Name()) })
	if l.isBundle(dir, entries) {
		l.bundles = append(l.bundles, dir)
		return false, nil
	}
	before := len(l.bundles)
	var looseVersions []string
	for _, sub := range l.subdirectories(dir, entries, depth) {
		loose, err := l.visit(ctx, sub, depth+1)
		if err != nil {
			return false, err
		}
		if loose && versionName.MatchString(path.Base(sub)) {
			looseVersions = append(looseVersions, sub)
		}
	}
	isPackage := has(entries, ciFile) || len(l.bundles) > before
	if isPackage {
		// Read as bundles, these are told what they lack.
		l.bundles = append(l.bundles, looseVersions...)
	}
	l.certain = l.certain || has(entries, ciFile) && len(entries) == 1 // A package whose last bundle is gone.
	return !isPackage && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !e.IsDir() }), nil
}

// isBundle also takes half a bundle, so that the other half is missed aloud.
func (l *layout) isBundle(dir string, entries []fs.DirEntry) bool {
	if has(entries, bundle.ManifestsDir) && has(entries, bundle.MetadataDir) && versionName.MatchString(path.Base(dir)) {
		l.certain = true // The usual case, which is not worth listing them for.
		return true
	}
	manifests, metadata := l.filesOf(dir, bundle.ManifestsDir, entries), l.filesOf(dir, bundle.MetadataDir, entries)
	l.certain = l.certain || len(manifests) > 0 && len(metadata) > 0 || slices.ContainsFunc(manifests, func(name string) bool {
		return strings.Contains(name, "clusterserviceversion") || strings.Contains(name, "csv.")
	})
	return len(manifests)+len(metadata) > 0
}

// filesOf lists the files in manifests/ or metadata/. A package of that name has
// only directories and a ci.yaml, which do not count.
func (l *layout) filesOf(dir, sub string, entries []fs.DirEntry) []string {
	if !has(entries, sub) {
		return nil
	}
	inside, err := fs.ReadDir(l.fsys, path.Join(dir, sub))
	if err != nil {
		return []string{sub} // Reading the bundle tells why.
	}
	var names []string
	for _, entry := range inside {
		if !entry.IsDir() && entry.Name() != ciFile && !bundle.Ignored(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// subdirectories puts links last, so that a bundle is known by its own path.
func (l *layout) subdirectories(dir string, entries []fs.DirEntry, depth int) []string {
	var subs []string
	for _, kind := range []fs.FileMode{fs.ModeDir, fs.ModeSymlink} {
		for _, entry := range entries {
			if entry.Type() != kind || entry.Name() == templatesDir || depth == maxDepth {
				continue
			}
			name := path.Join(dir, entry.Name())
			info, err := follow(l.fsys, name, entry)
			if err != nil {
				l.problems = append(l.problems, bundle.Unreadable(name, err))
			} else if id := identify(info); info.IsDir() && !l.visited[id] {
				l.visited[id] = true
				subs = append(subs, name)
			}
		}
	}
	return subs
}

// follow returns what an entry is, or what it links to.
func follow(fsys fs.FS, name string, entry fs.DirEntry) (fs.FileInfo, error) {
	if entry.Type() == fs.ModeSymlink {
		return fs.Stat(fsys, name)
	}
	return entry.Info()
}

func has(entries []fs.DirEntry, name string) bool {
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
}

// versionDir is the directory that stands for a bundle in its package's. Some
// projects publish VERSION/bundle.
func versionDir(bundleDir string) string {
	if parent := path.Dir(bundleDir); path.Base(bundleDir) == "bundle" && versionName.MatchString(path.Base(parent)) {
		return parent
	}
	return bundleDir
}

func packageDir(bundleDir string) string { return path.Dir(versionDir(bundleDir)) }
