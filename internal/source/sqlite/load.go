// Package sqlite reads the database of a catalog that opm index or opm registry
// built, in any version of its schema.
//
// It does not use operator-registry's reader, which needs cgo, and write access
// to migrate an old schema.
package sqlite

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/operator-framework/operator-registry/pkg/api"
	"modernc.org/sqlite"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/grpc"
	"github.com/davit/davit/internal/source/spool"
)

// perRow is the bytes that a load spends on a row, besides its text.
const perRow = 128

// Load reads the database in file, which it does not change. What is broken
// becomes a Problem; an error means that there is no catalog at all. origin
// names the database in both.
//
// The Snapshot keeps its content in cacheDir, or if that is empty, among the
// temporary files. It describes inline bundles and the heads of channels.
func Load(ctx context.Context, file, origin, cacheDir string) (*source.Snapshot, error) {
	db, err := open(ctx, file)
	if err != nil {
		return nil, explain(origin, err)
	}
	defer db.close()
	content, err := spool.New(cacheDir)
	if err != nil {
		return nil, err
	}
	l := &loader{
		db: db, origin: origin, budget: grpc.NewBudget(origin), out: grpc.NewAssembler(origin, content),
		heads: map[channelKey]string{}, facts: map[string]*api.Bundle{},
	}
	for _, step := range []func(context.Context) error{l.checkTables, l.readGraph, l.readProperties, l.readAPIs, l.readBundles, l.readPackages} {
		if err := step(ctx); err != nil {
			content.Discard()
			return nil, cmp.Or(ctx.Err(), explain(origin, err))
		}
	}
	return l.out.Snapshot(), nil
}

func explain(origin string, err error) error {
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		return finding.New(finding.CatalogFileInvalid, origin, "SQLite cannot read it: %.200v", cause).WithRemedy("build the catalog again")
	}
	return err
}

type loader struct {
	db     *database
	origin string
	budget *grpc.Budget
	out    *grpc.Assembler

	heads   map[channelKey]string
	entries []*entry
	// facts has the properties, dependencies and APIs of each bundle, by name.
	facts map[string]*api.Bundle
}

// keep is scan for rows that stay in memory.
func (l *loader) keep(ctx context.Context, table string, columns []string, take func(row []string)) error {
	return l.db.scan(ctx, table, columns, func(row []string) error {
		take(row)
		size := perRow
		for _, value := range row {
			size += len(value)
		}
		return l.budget.Hold(size)
	})
}

func (l *loader) checkTables(ctx context.Context) error {
	for _, table := range []string{"package", "channel", "channel_entry", "operatorbundle"} {
		columns, err := l.db.columns(ctx, table)
		if err != nil {
			return err
		}
		if len(columns) == 0 {
			return finding.New(finding.CatalogFileInvalid, l.origin, "it is not a catalog's database: it has no table %s", table)
		}
	}
	return nil
}

func (l *loader) readGraph(ctx context.Context) error {
	err := l.keep(ctx, "channel", []string{"package_name", "name", "head_operatorbundle_name"}, func(row []string) {
		l.heads[channelKey{row[0], row[1]}] = row[2]
	})
	if err != nil {
		return err
	}
	return l.keep(ctx, "channel_entry", []string{"entry_id", "package_name", "channel_name", "operatorbundle_name", "replaces", "depth"}, func(row []string) {
		if depth, _ := strconv.Atoi(row[5]); row[0] != "" { // Without a depth, the first row of the head leads the chain.
			l.entries = append(l.entries, &entry{id: row[0], channelKey: channelKey{row[1], row[2]}, bundle: row[3], replaces: row[4], depth: depth})
		}
	})
}

func (l *loader) factsOf(name string) *api.Bundle {
	if l.facts[name] == nil {
		l.facts[name] = &api.Bundle{}
	}
	return l.facts[name]
}

func (l *loader) readProperties(ctx context.Context) error {
	columns := []string{"operatorbundle_name", "type", "value"}
	return cmp.Or(
		l.keep(ctx, "properties", columns, func(row []string) {
			b := l.factsOf(row[0])
			b.Properties = append(b.Properties, &api.Property{Type: row[1], Value: row[2]})
		}),
		l.keep(ctx, "dependencies", columns, func(row []string) {
			b := l.factsOf(row[0])
			b.Dependencies = append(b.Dependencies, &api.Dependency{Type: row[1], Value: row[2]})
		}),
		l.keep(ctx, "deprecated", columns[:1], func(row []string) {
			b := l.factsOf(row[0])
			b.Properties = append(b.Properties, &api.Property{Type: catalog.PropertyDeprecated, Value: "{}"})
		}))
}

// readAPIs is for schemas from before the table of properties. The oldest of
// them tie an API to an entry, and not to its bundle.
func (l *loader) readAPIs(ctx context.Context) error {
	bundleOf := make(map[string]string, len(l.entries))
	for _, e := range l.entries {
		bundleOf[e.id] = e.bundle
	}
	columns := []string{"operatorbundle_name", "channel_entry_id", "group_name", "version", "kind"}
	parse := func(row []string) (*api.Bundle, *api.GroupVersionKind) {
		return l.factsOf(cmp.Or(row[0], bundleOf[row[1]])), &api.GroupVersionKind{Group: row[2], Version: row[3], Kind: row[4]}
	}
	return cmp.Or(
		l.keep(ctx, "api_provider", columns, func(row []string) {
			b, gvk := parse(row)
			b.ProvidedApis = append(b.ProvidedApis, gvk)
		}),
		l.keep(ctx, "api_requirer", columns, func(row []string) {
			b, gvk := parse(row)
			b.RequiredApis = append(b.RequiredApis, gvk)
		}))
}

// readBundles passes over the entries that have no bundle, which stand for
// skipped versions, and the bundles that have no entry.
func (l *loader) readBundles(ctx context.Context) error {
	waiting := places(l.heads, l.entries)
	l.entries = nil
	err := l.db.scan(ctx, "operatorbundle", []string{"name", "version", "skiprange", "bundlepath", "csv", "bundle"}, func(row []string) error {
		name := row[0]
		all := waiting[name]
		if len(all) == 0 {
			return nil
		}
		m := l.factsOf(name)
		delete(waiting, name)
		delete(l.facts, name)
		m.CsvName, m.Version, m.SkipRange, m.BundlePath, m.CsvJson = name, row[1], row[2], row[3], row[4]
		if m.Version == "" {
			m.SkipRange = skipRangeOf(m.CsvJson) // The two columns came together.
		}
		if m.BundlePath == "" {
			m.Object = splitObjects(row[5])
		}
		return l.addBundle(ctx, m, all)
	})
	for key, head := range l.heads {
		if waiting[head] != nil {
			l.out.Report(catalog.Problem{Package: key.pkg, Channel: key.name, Bundle: head, Finding: finding.New(
				finding.CatalogBundleAbsent, l.origin, "the head %.253q of channel %.253q is not in the database", head, key.name)})
		}
	}
	return err
}

func (l *loader) addBundle(ctx context.Context, m *api.Bundle, all []*place) error {
	for _, p := range all {
		m.PackageName, m.ChannelName, m.Replaces, m.Skips = p.pkg, p.name, p.edge.Replaces, p.edge.Skips
		err := cmp.Or(ctx.Err(), l.out.AddEntry(m))
		if err == nil && p.head {
			err = l.out.AddHead(m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) readPackages(ctx context.Context) error {
	return l.db.scan(ctx, "package", []string{"name", "default_channel"}, func(row []string) error {
		return l.out.AddPackage(&api.Package{Name: row[0], DefaultChannelName: row[1]})
	})
}

func skipRangeOf(csv string) string {
	var saved struct {
		Metadata struct {
			Annotations struct {
				SkipRange string `json:"olm.skipRange"`
			} `json:"annotations"`
		} `json:"metadata"`
	}
	_ = json.Unmarshal([]byte(csv), &saved) // A bundle whose CSV does not parse has no version, and is dropped for that.
	return saved.Metadata.Annotations.SkipRange
}

// splitObjects cuts a stream of JSON into its documents. From the first fault
// on it is left as one, which the bundle's reader then refuses.
func splitObjects(stream string) []string {
	var objects []string
	for decoder := json.NewDecoder(strings.NewReader(stream)); ; {
		start := decoder.InputOffset()
		switch err := decoder.Decode(&struct{}{}); {
		case errors.Is(err, io.EOF):
			return objects
		case err != nil:
			return append(objects, stream[start:])
		}
		objects = append(objects, stream[start:decoder.InputOffset()])
	}
}
