// Package configtest writes small file-based catalogs for tests.
package configtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/fixture"
)

// Package returns a package whose first channel is the default. A channel is
// "NAME: ENTRY; ENTRY...". An entry is a version, and then any of "replaces=V",
// "skips=V,V", "range=R", "needs=PACKAGE@R" and "withdrawn", with _ for a space
// in R. Each bundle provides the API Widget of PACKAGE.example.com.
func Package(name string, channels ...string) string {
	var out strings.Builder
	write := func(object any) { _ = json.NewEncoder(&out).Encode(object) } // These always encode.
	written := map[string]bool{}
	for i, text := range channels {
		channel, entries, _ := strings.Cut(text, ":")
		if i == 0 {
			write(declcfg.Package{Schema: declcfg.SchemaPackage, Name: name, DefaultChannel: channel})
		}
		c := declcfg.Channel{Schema: declcfg.SchemaChannel, Package: name, Name: channel}
		for entry := range strings.SplitSeq(entries, ";") {
			edge, bundle := parseEntry(name, strings.Fields(entry))
			if c.Entries = append(c.Entries, edge); !written[edge.Name] {
				written[edge.Name] = true
				out.WriteString(bundle)
			}
		}
		write(c)
	}
	return out.String()
}

func parseEntry(pkg string, words []string) (edge declcfg.ChannelEntry, bundle string) {
	edge.Name = pkg + ".v" + words[0]
	properties := fmt.Sprintf(`{"type":"olm.package","value":{"packageName":%q,"version":%q}},`+
		`{"type":"olm.gvk","value":{"group":"%s.example.com","kind":"Widget","version":"v1"}}`, pkg, words[0], pkg)
	for _, word := range words[1:] {
		switch key, value, _ := strings.Cut(strings.ReplaceAll(word, "_", " "), "="); key {
		case "replaces":
			edge.Replaces = pkg + ".v" + value
		case "skips":
			for version := range strings.SplitSeq(value, ",") {
				edge.Skips = append(edge.Skips, pkg+".v"+version)
			}
		case "range":
			edge.SkipRange = value
		case "needs":
			other, versions, _ := strings.Cut(value, "@")
			properties += fmt.Sprintf(`,{"type":"olm.package.required","value":{"packageName":%q,"versionRange":%q}}`, other, cmp.Or(versions, ">=0.0.0"))
		case "withdrawn":
			properties += `,{"type":"olm.deprecated","value":{}}`
		}
	}
	return edge, fmt.Sprintf(`{"schema":"olm.bundle","package":%q,"name":%q,"image":"registry.invalid/bundle:%[2]s","properties":[%s]}`+"\n", pkg, edge.Name, properties)
}

// Read returns the catalog of these texts, as the file catalog.json.
func Read(tb testing.TB, texts ...string) *config.Catalog {
	tb.Helper()
	c, err := config.ReadStream("catalog.json", strings.NewReader(strings.Join(texts, "\n")))
	if err != nil {
		tb.Fatal(err)
	}
	return c
}

// Bundle returns an operator as its directory renders.
func Bundle(tb testing.TB, o fixture.Operator) *config.Bundle {
	tb.Helper()
	dir := tb.TempDir()
	fixture.WriteFiles(tb, dir, o.Files(tb))
	files, err := bundle.ReadFiles(os.DirFS(dir), ".")
	if err != nil {
		tb.Fatal(err)
	}
	b, err := config.NewBundle("bundle", "", files)
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

// Written returns what catalog render would print.
func Written(tb testing.TB, c *config.Catalog, format config.Format) string {
	tb.Helper()
	var out strings.Builder
	if err := c.Write(tb.Context(), &out, format); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}

// Heads has operator-registry load a stream, and returns a row for each channel:
// package, default channel, channel and head, with tabs between.
func Heads(stream string) ([]string, error) {
	cfg, err := declcfg.LoadReader(strings.NewReader(stream))
	if err != nil {
		return nil, err
	}
	packages, err := declcfg.ConvertToModel(*cfg)
	if err != nil {
		return nil, err
	}
	var rows []string
	for _, c := range cfg.Channels {
		head, err := packages[c.Package].Channels[c.Name].Head()
		if err != nil {
			return nil, err
		}
		rows = append(rows, strings.Join([]string{c.Package, head.Package.DefaultChannel.Name, c.Name, head.Name}, "\t"))
	}
	return rows, nil
}

// Corpus returns the directory of real file-based catalogs, or skips the test.
func Corpus(tb testing.TB) string {
	tb.Helper()
	return filepath.Join(fixture.Corpus(tb, "catalogs"), "catalogs", "v4.20")
}
