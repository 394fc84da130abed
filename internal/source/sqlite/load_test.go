package sqlite

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/operator-registry/pkg/api"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/internal/source/sqlite/sqlitetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, data []byte) (*source.Snapshot, error) {
	t.Helper()
	dir := t.TempDir()
	fixture.WriteFiles(t, dir, map[string][]byte{"a ?#%.db": data})
	s, err := Load(t.Context(), filepath.Join(dir, "a ?#%.db"), "the database", "")
	// The Snapshot does not need the file.
	must(t, os.RemoveAll(dir))
	return s, err
}

func outline(c *catalog.Catalog) []string {
	var lines []string
	for _, p := range c.Packages {
		for _, channel := range p.Channels {
			line := p.Name + "/" + channel.Name
			if channel.Name == p.DefaultChannel {
				line += "*"
			}
			for _, e := range channel.Entries {
				line += fmt.Sprintf(" %s", e.Bundle.Version)
				if e.Replaces != "" && p.Bundle(e.Replaces) == nil {
					line += " replaces " + e.Replaces
				}
				if len(e.Skips) > 0 || e.SkipRange != "" {
					line += fmt.Sprint(e.Skips, e.SkipRange)
				}
			}
			lines = append(lines, line)
		}
	}
	for _, p := range c.Problems {
		lines = append(lines, p.Finding.Message)
	}
	return lines
}

func properties(b *catalog.Bundle) (text string) {
	for _, p := range b.Properties {
		text += p.Type + string(p.Value)
	}
	return text
}

// The database is among the test data of operator-registry, which built it in
// version 5 of the schema.
func TestADatabaseThatOpmBuilt(t *testing.T) {
	t.Parallel()
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/operator-framework/operator-registry").Output()
	must(t, err)
	s, err := Load(t.Context(), filepath.Join(strings.TrimSpace(string(module)), "pkg/lib/indexer/testdata/bundles.db"), "the database", t.TempDir())
	must(t, err)
	want := []string{
		"etcd/alpha* 0.9.2[etcdoperator.v0.9.1]< 0.6.0 0.9.0 0.6.1",
		"etcd/beta 0.9.0 0.6.1",
		"etcd/stable 0.9.2[etcdoperator.v0.9.1]< 0.6.0 0.9.0 0.6.1",
		"prometheus/preview* 0.22.2 0.15.0 0.14.0",
		"strimzi-kafka-operator/alpha 0.12.2 0.12.1 0.11.1 0.11.0",
		"strimzi-kafka-operator/beta 0.12.1 0.11.1 0.11.0",
		"strimzi-kafka-operator/stable* 0.11.1 0.11.0",
	}
	if diff := cmp.Diff(want, outline(s.Catalog)); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	etcd := s.Catalog.Package("etcd").Channel("alpha").Head().Bundle
	if got := properties(etcd); !strings.Contains(got, `olm.gvk{"group":"etcd.database.coreos.com","kind":"EtcdBackup","version":"v1beta2"}`) || etcd.Image == "" {
		t.Errorf("etcd has the image %q and %s", etcd.Image, got)
	}
	if icon, err := s.Content.Icon(etcd); err != nil || !strings.HasPrefix(string(icon.Data), "\x89PNG") {
		t.Errorf("etcd's icon is %.20v: %v", icon, err)
	}
	if b, err := s.Content.Bundle(t.Context(), s.Catalog.Package("prometheus").Bundles[0]); err != nil || len(b.Manifests) != 4 {
		t.Errorf("prometheus does not have its four CRDs: %v", err)
	}
}

func shop(t *testing.T) []*api.Bundle {
	operators := fixture.Chain("shop", "1.0.0", "2.0.0", "3.0.0")
	operators[2].Requires = map[string]string{"store": ">=1.0.0"}
	return grpctest.Inline(t, operators...).Bundles
}

func TestTheLastSchema(t *testing.T) {
	t.Parallel()
	bundles := shop(t)
	bundles[2].Skips, bundles[2].SkipRange, bundles[2].BundlePath = []string{"shop.v2.2.0", "shop.v2.1.0"}, "<2.0.0", "registry.invalid/shop"
	s, err := load(t, sqlitetest.Database(t, bundles, `INSERT INTO deprecated VALUES ('shop.v1.0.0')`,
		// A channel whose head was deprecated leaves such an entry.
		`INSERT INTO channel_entry VALUES (NULL, 'gone', 'shop', 'shop.v1.0.0', NULL, 0)`))
	must(t, err)
	if diff := cmp.Diff([]string{"shop/stable* 3.0.0[shop.v2.1.0 shop.v2.2.0]<2.0.0 2.0.0 1.0.0"}, outline(s.Catalog)); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	p := s.Catalog.Package("shop")
	for name, want := range map[string]string{"shop.v1.0.0": "olm.deprecated{}", "shop.v2.0.0": `"kind":"Widget"`, "shop.v3.0.0": `olm.package.required{"packageName":"store"`} {
		if got := properties(p.Bundle(name)); !strings.Contains(got, want) {
			t.Errorf("%s has %s, and lacks %s", name, got, want)
		}
	}
	if d, err := s.Content.Describe(p.Bundle("shop.v3.0.0")); err != nil || d.CSV.Name != "shop.v3.0.0" {
		t.Errorf("the head's description is %+v: %v", d, err)
	}
	if b, err := s.Content.Bundle(t.Context(), p.Bundle("shop.v2.0.0")); err != nil || b.CSV.Name != "shop.v2.0.0" {
		t.Errorf("got %+v, %v", b, err)
	}
}

func TestFaultsCostOnlyTheirPart(t *testing.T) {
	t.Parallel()
	for statement, want := range map[string]string{
		`UPDATE operatorbundle SET bundle = bundle || '{' WHERE version = '1.0.0'`:                         "shop/stable* 3.0.0 2.0.0 replaces shop.v1.0.0|bundle \"shop.v1.0.0\" is dropped",
		`DELETE FROM operatorbundle WHERE version = '3.0.0'`:                                               "shop/stable* 2.0.0 1.0.0|the head \"shop.v3.0.0\"",
		`UPDATE channel_entry SET replaces = 3 WHERE entry_id = 1`:                                         "channel \"stable\" of package \"shop\" is dropped",
		`ALTER TABLE operatorbundle DROP COLUMN version; ALTER TABLE operatorbundle DROP COLUMN skiprange`: "shop/stable* 3.0.0 2.0.0 1.0.0",
	} {
		s, err := load(t, sqlitetest.Database(t, shop(t), statement))
		must(t, err)
		if got := strings.Join(outline(s.Catalog), "|"); !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", statement, got, want)
		}
	}
}

func TestFilesThatAreNoCatalog(t *testing.T) {
	t.Parallel()
	whole := sqlitetest.Database(t, shop(t))
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"empty":     {nil, "no table package"},
		"text":      {[]byte(strings.Repeat("schema: olm.package\n", 100)), "not a database"},
		"cut short": {whole[:len(whole)/2], "malformed"},
		"a view without end": {sqlitetest.Database(t, shop(t), `DROP TABLE package;
			CREATE VIEW package AS WITH RECURSIVE n(name) AS (SELECT 1 UNION ALL SELECT name + 1 FROM n) SELECT name FROM n`), "no table package"},
	} {
		_, err := load(t, c.data)
		if f := finding.From(err, "", ""); f.Code != finding.CatalogFileInvalid || f.Object != "the database" || !strings.Contains(f.Message, c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
