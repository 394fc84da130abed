package appregistry

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/packagemanifest"
	"github.com/davit/davit/internal/source/unpack"
)

const (
	// maxProblems are kept of each repository.
	maxProblems = 100
	// maxBundles and maxSpooled bound all repositories together.
	maxBundles, maxSpooled = 100_000, 2 << 30
)

// Open loads what Fetch has left in an entry, and uses no network. Each
// repository is read by itself, so that none can change or break another.
func Open(ctx context.Context, entry unpack.Entry) (*source.Snapshot, error) {
	x, err := readIndex(entry)
	if err != nil {
		return nil, fmt.Errorf("reading its copy in the cache: %w", err)
	}
	all := &union{contents: map[string]part{}, releases: map[string]string{}}
	var dropped []*finding.Finding
	for _, r := range x.Repositories {
		if r.Fault == nil {
			if r.Fault, err = all.load(ctx, entry, &r); err != nil {
				return nil, err
			}
		}
		if r.Fault != nil {
			dropped = append(dropped, r.dropped(r.Fault))
			all.problems = append(all.problems, catalog.Problem{Package: r.Name, Finding: r.dropped(r.Fault)})
		}
		if all.bundles > maxBundles || all.spooled > maxSpooled {
			return nil, finding.New(finding.ArchiveTooLarge, x.Origin, "it passes the limit of %d bundles, or of %s of them", maxBundles, unpack.Size(maxSpooled))
		}
	}
	if len(dropped) > 0 && (x.Strict || len(all.releases) == 0) {
		return nil, unreadable(x.Origin, finding.Join(dropped))
	}
	slices.SortFunc(all.packages, func(a, b *catalog.Package) int { return strings.Compare(a.Name, b.Name) })
	return &source.Snapshot{
		Catalog: &catalog.Catalog{Packages: all.packages, Problems: append(all.problems, all.warnings...)},
		Content: all, Releases: all.releases, Incomplete: finding.Join(dropped),
	}, nil
}

// union is the content of several repositories.
type union struct {
	// contents are by package, and releases by repository.
	contents map[string]part
	releases map[string]string

	packages           []*catalog.Package
	problems, warnings []catalog.Problem
	bundles            int
	spooled            int64
}

type part struct {
	source.Content
	repository string
}

// load adds a repository, or returns its fault. An error is not that repository's.
func (u *union) load(ctx context.Context, entry unpack.Entry, r *repository) (*finding.Finding, error) {
	s, err := loadBlob(ctx, entry, r.Digest)
	fault, told := errors.AsType[*finding.Finding](err)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, packagemanifest.ErrNoPackages):
		return finding.New(finding.ReleaseInvalid, "", "its blob has no package file, with a packageName and channels"), nil
	case told && fault.Code != finding.CacheFull && fault.Code != finding.SourceLoadFailed:
		return fault, nil
	case err != nil:
		return nil, err
	}
	problems := s.Catalog.Problems[:min(len(s.Catalog.Problems), maxProblems)]
	if len(s.Catalog.Packages) == 0 {
		fault = finding.New(finding.ReleaseInvalid, "", "no channel of its package can be served")
		for _, p := range problems[:min(len(problems), 3)] {
			fault.Because(p.Finding)
		}
		return fault, nil
	}
	for _, p := range s.Catalog.Packages {
		if first, taken := u.contents[p.Name]; taken {
			return finding.New(finding.CatalogDuplicate, "", "repository %s has the package %.253q too", first.repository, p.Name).
				WithRemedy("give each repository a packageName of its own"), nil
		}
	}
	u.add(r, s, problems)
	return nil, nil
}

func loadBlob(ctx context.Context, entry unpack.Entry, digest string) (*source.Snapshot, error) {
	if err := os.MkdirAll(entry.Index(), 0o700); err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp(entry.Index(), "blob-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // What stays goes with the entry.
	dir, err := unpackBlob(ctx, filepath.Join(entry.Files(), digest), unpack.Store{Dir: scratch})
	if err != nil {
		return nil, err
	}
	return packagemanifest.Load(ctx, dir, entry.Index())
}

func (u *union) add(r *repository, s *source.Snapshot, problems []catalog.Problem) {
	u.releases[r.Name], u.packages = r.Release, append(u.packages, s.Catalog.Packages...)
	for _, p := range s.Catalog.Packages {
		u.contents[p.Name], u.bundles = part{s.Content, r.Name}, u.bundles+len(p.Bundles)
	}
	if spooler, ok := s.Content.(source.Spooler); ok {
		u.spooled += spooler.Spooled()
	}
	for _, p := range problems {
		named := *p.Finding
		named.Object = strings.TrimSuffix("repository "+r.Name+", "+named.Object, ", ")
		if p.Finding = &named; named.Warning {
			u.warnings = append(u.warnings, p)
		} else {
			u.problems = append(u.problems, p)
		}
	}
}

// Spooled implements source.Spooler.
func (u *union) Spooled() int64 { return u.spooled }

func (u *union) Bundle(ctx context.Context, b *catalog.Bundle) (*bundle.Bundle, error) {
	if p, found := u.contents[b.Package]; found {
		return p.Bundle(ctx, b)
	}
	return nil, fmt.Errorf("bundle %s is not of this catalog", b.Name)
}

func (u *union) Describe(b *catalog.Bundle) (*source.Description, error) {
	if p, found := u.contents[b.Package]; found {
		return p.Describe(b)
	}
	return nil, nil
}

func (u *union) Icon(b *catalog.Bundle) (*source.Icon, error) {
	if p, found := u.contents[b.Package]; found {
		return p.Icon(b)
	}
	return nil, nil
}
