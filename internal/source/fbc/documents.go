package fbc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// ErrNoSchema is what a Visitor returns for a document that is no catalog object.
var ErrNoSchema = errors.New("is not an object with a schema")

// Document is one object of a catalog, for tools that need more than its index.
type Document struct {
	File string
	JSON json.RawMessage
	// Canonical is set if JSON is in the form of manifest.Encode.
	Canonical bool
	// Text is the whole document, as YAML or JSON. It is valid only during the visit.
	Text []byte
}

// Visitor takes documents. Any error but ErrNoSchema ends the walk.
type Visitor func(Document) error

// Walk visits the documents of the files that Load reads, several files at a
// time and each in its order. It returns what could not be read.
func Walk(ctx context.Context, dir string, visit Visitor) ([]catalog.Problem, error) {
	return walkDocuments(ctx, dir, splitWhole, visit)
}

// Skim is Walk for a reader in a hurry. Where it can, it leaves the value of
// olm.csv.metadata unparsed, which is most of a catalog, and gives null for it.
func Skim(ctx context.Context, dir string, visit Visitor) ([]catalog.Problem, error) {
	return walkDocuments(ctx, dir, splitAbridged, visit)
}

// Split is Walk for one file.
func Split(name string, r io.Reader, visit Visitor) ([]catalog.Problem, error) {
	s := &splitter{name: name, visit: visit}
	bounded := &io.LimitedReader{R: r, N: defaultLimits.content}
	err := splitWhole(bounded, s.document)
	if bounded.N == 0 {
		return nil, overLimit("%d MiB of content", defaultLimits.content>>20)
	}
	return s.problems(), err
}

func splitWhole(r io.Reader, visit func(document) error) error { return split(r, unwrap, visit) }

func walkDocuments(ctx context.Context, dir string, split func(io.Reader, func(document) error) error, visit Visitor) ([]catalog.Problem, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }() // It was only read.
	var problems []catalog.Problem
	files, err := listFiles(ctx, root, defaultLimits, func(p catalog.Problem) { problems = append(problems, p) })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.size, a.size) })
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	for _, f := range files {
		group.Go(func() error {
			s := &splitter{name: f.name, visit: visit}
			_, err := digest(ctx, root, f, func(r io.Reader) error { return split(r, s.document) })
			found := s.problems()
			if err != nil {
				found = append(found, catalog.Problem{Package: packageOf(f.name, nil), Finding: unreadable(f.name, err)})
			} else if len(found) > 0 && s.objects == 0 && isStranger(f.name, []record{{}}) {
				found = []catalog.Problem{{Finding: finding.New(finding.CatalogFileInvalid, f.name, "holds no catalog object").
					WithRemedy("list it in %s", ignoreFile).AsWarning()}}
			}
			mu.Lock()
			defer mu.Unlock()
			problems = append(problems, found...)
			return cmp.Or(s.fatal, ctx.Err())
		})
	}
	err = group.Wait()
	slices.SortStableFunc(problems, func(a, b catalog.Problem) int { return cmp.Compare(a.Finding.Object, b.Finding.Object) })
	return problems, err
}

// splitter hands on the documents of one file.
type splitter struct {
	name            string
	visit           Visitor
	objects, faults int
	listed          []error
	fatal           error
}

func (s *splitter) document(doc document) error {
	if doc.err != nil {
		s.fault(doc.err)
		return nil
	}
	d := Document{File: s.name, JSON: doc.json, Canonical: doc.unwrapped, Text: doc.whole}
	if d.Text == nil {
		d.Text = doc.json
	}
	switch err := s.visit(d); {
	case !errors.Is(err, ErrNoSchema):
		s.objects++
		s.fatal = err
	case !doc.unwrapped:
		return unwrap(d.Text, s.document)
	default:
		s.fault(fmt.Errorf("document %d %w", s.objects+s.faults+1, err))
	}
	return s.fatal
}

func (s *splitter) fault(err error) {
	if s.faults++; s.faults <= maxFaults {
		s.listed = append(s.listed, err)
	}
}

func (s *splitter) problems() []catalog.Problem {
	faults := s.listed
	if s.faults > maxFaults {
		faults = append(faults, fmt.Errorf("%d more documents cannot be read", s.faults-maxFaults))
	}
	var problems []catalog.Problem
	for _, err := range faults {
		problems = append(problems, catalog.Problem{Finding: finding.New(finding.CatalogFileInvalid, s.name, "%v", err)})
	}
	return problems
}
