package input

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"golang.org/x/text/encoding/unicode"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/configtest"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/sqlite/sqlitetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newReader(t *testing.T, stdin string) *Reader {
	r := &Reader{Stdin: strings.NewReader(stdin)}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func render(t *testing.T, reference, stdin string) string {
	t.Helper()
	c, err := newReader(t, stdin).Read(t.Context(), reference)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range c.Problems {
		if !p.Finding.Warning {
			t.Error(p.Finding)
		}
	}
	return configtest.Written(t, c, config.JSON)
}

func wantHeads(t *testing.T, stream string, want ...string) {
	t.Helper()
	got, err := configtest.Heads(stream)
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestRealCatalogsRenderAsWithOpm(t *testing.T) {
	t.Parallel()
	dir := configtest.Corpus(t)
	got := render(t, dir, "")
	wantHeads(t, got, strings.Split(strings.TrimSpace(string(must(os.ReadFile(fixture.CorpusFile(t, "heads.tsv"))))), "\n")[1:]...)
	var opm bytes.Buffer
	if err := declcfg.WriteJSON(*must(declcfg.LoadFS(t.Context(), os.DirFS(dir))), &opm); err != nil {
		t.Fatal(err)
	}
	// Invisible characters are escaped, so the same values are compared, and nearly always the same bytes.
	ours, theirs := strings.Split(got, "\n"), strings.Split(opm.String(), "\n")
	if len(ours) != len(theirs) {
		t.Fatalf("%d lines, and opm writes %d", len(ours), len(theirs))
	}
	for i := range ours {
		if ours[i] != theirs[i] && !strings.Contains(ours[i], `\u`) {
			t.Fatalf("line %d is\n%.300s\nand with opm\n%.300s", i+1, ours[i], theirs[i])
		}
	}
}

func TestRealTreesAndPackageManifestsLoadInOpm(t *testing.T) {
	t.Parallel()
	wantHeads(t, render(t, filepath.Join(fixture.Corpus(t, "starter"), "operators", "pelorus-operator"), ""),
		"pelorus-operator\talpha\talpha\tpelorus-operator.v0.0.9")
	wantHeads(t, render(t, filepath.Join(fixture.Corpus(t, "legacy"), "legacy", "etcd"), ""),
		"etcd\tsinglenamespace-alpha\talpha\tetcdoperator.v0.6.1",
		"etcd\tsinglenamespace-alpha\tclusterwide-alpha\tetcdoperator.v0.9.4-clusterwide",
		"etcd\tsinglenamespace-alpha\tsinglenamespace-alpha\tetcdoperator.v0.9.4")
}

func TestUntidyFilesGiveTheSameBytes(t *testing.T) {
	t.Parallel()
	tidy := configtest.Package("shop", "stable: 1.0.0; 2.0.0 replaces=1.0.0 range=<2.0.0") +
		`{"schema":"acme.note","package":"shop","z":"a\/b \ud83d\ude00 \u009b\u202e","a":1}` + "\n" + `{"schema":"acme.loose"}`
	want := render(t, Stdin, tidy)
	if !strings.Contains(want, `"z": "a/b 😀 \u009b\u202e"`) || !strings.Contains(want, "acme.loose") {
		t.Fatalf("other schemas are lost or unescaped:\n%s", want)
	}
	yaml := configtest.Written(t, configtest.Read(t, tidy), config.YAML)
	for name, text := range map[string]string{
		"yaml":   yaml,
		"crlf":   "\ufeff# A comment\r\n---\r\n---\r\n" + strings.ReplaceAll(yaml, "\n", "\r\n") + "---\r\n",
		"utf-16": must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(want)),
		"list":   `{"kind":"List","items":[` + strings.ReplaceAll(tidy, "\n", ",") + "]}",
	} {
		dir := t.TempDir()
		fixture.WriteFiles(t, dir, map[string][]byte{"a b/c.txt": []byte(text), "README.md": []byte("{"), "old.json": []byte("{"), ".indexignore": []byte("old.*")})
		for _, reference := range []string{Stdin, dir, filepath.Join(dir, "a b/c.txt")} {
			if diff := cmp.Diff(want, render(t, reference, text)); diff != "" {
				t.Errorf("%s from %s (-want +got):\n%s", name, reference, diff)
			}
		}
	}
}

func TestBundlesAndTrees(t *testing.T) {
	t.Parallel()
	dir, operators := t.TempDir(), fixture.Chain("shop", "1.0.0", "1.1.0")
	operators[1].Image, operators[1].Requires = "registry.invalid/shop:2", map[string]string{"bank": ">=1.0.0"}
	operators[1].EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
		csv.Spec.Icon = []v1alpha1.Icon{{Data: "PHN2Zy8+", MediaType: "image/svg+xml"}}
	}
	fixture.WriteTree(t, dir, operators...)
	tree := render(t, dir, "")
	wantHeads(t, tree, "shop\tstable\tstable\tshop.v1.1.0")
	image := imagetest.PushBundle(t, imagetest.Registry(t)+"/shop:v1.1.0", operators[1].Files(t))
	for reference, wantImage := range map[string]string{filepath.Join(dir, "shop", "1.1.0"): "", image: image} {
		wantHeads(t, render(t, reference, ""), "shop\tstable\tstable\tshop.v1.1.0")
		r := newReader(t, "")
		r.Loose = true
		text := configtest.Written(t, must(r.Read(t.Context(), reference)), config.JSON)
		cfg := must(declcfg.LoadReader(strings.NewReader(text)))
		if len(cfg.Packages)+len(cfg.Channels) != 0 || len(cfg.Bundles) != 1 || cfg.Bundles[0].Image != wantImage || len(cfg.Bundles[0].Objects) != 2 {
			t.Errorf("%s is not one whole olm.bundle:\n%s", reference, text)
		}
		for _, want := range []string{`"packageName": "bank"`, `"image": "registry.invalid/shop:2"`} {
			if !strings.Contains(text, want) || !strings.Contains(tree, want) {
				t.Errorf("%s or its tree lacks %s", reference, want)
			}
		}
	}
	if !strings.Contains(tree, `"base64data": "PHN2Zy8+"`) {
		t.Error("the package lacks the icon of its head")
	}
}

// The database is among the test data of operator-registry.
func TestADatabaseAsAFileAndInAnImage(t *testing.T) {
	t.Parallel()
	module := must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/operator-framework/operator-registry").Output())
	file := filepath.Join(strings.TrimSpace(string(module)), "pkg/lib/indexer/testdata/bundles.db")
	got := render(t, file, "")
	if heads, err := configtest.Heads(got); err != nil || len(heads) != 7 || heads[0] != "etcd\talpha\talpha\tetcdoperator.v0.9.2" {
		t.Errorf("got %q, %v", heads, err)
	}
	image := imagetest.Push(t, imagetest.Registry(t)+"/index:v1", imagetest.Image(t, map[string]string{sqlitetest.Label: "/database/index.db"},
		imagetest.Layer(t, map[string][]byte{"database/index.db": must(os.ReadFile(file))})))
	if render(t, image, "") != got {
		t.Error("the image renders otherwise")
	}
	// This is the operator of etcd 0.9.0, which is the head of no default channel.
	images := must(configtest.Read(t, got).Images(t.Context()))
	if !slices.Contains(images, "quay.io/coreos/etcd-operator@sha256:db563baa8194fcfe39d1df744ed70024b0f1f9e9b55b5923c2f3a413c44dc6b8") {
		t.Errorf("got the images %q", images)
	}
}

func TestTemplates(t *testing.T) {
	t.Parallel()
	dir, registry := t.TempDir(), imagetest.Registry(t)
	operators := fixture.Chain("shop", "1.0.0", "1.0.1", "1.1.0")
	fixture.WriteTree(t, dir, operators...)
	imagetest.PushBundle(t, registry+"/shop:v1.0.0", operators[0].Files(t))
	file := func(text string) string {
		name := filepath.Join(dir, "template.yaml")
		fixture.WriteFiles(t, dir, map[string][]byte{"template.yaml": []byte(strings.ReplaceAll(text, "IMAGE", registry+"/shop:v1.0.0"))})
		return name
	}
	entries := []string{
		"{schema: olm.package, name: shop, defaultChannel: fast}",
		"{schema: olm.channel, package: shop, name: fast, entries: [{name: shop.v1.0.0}, {name: shop.v1.1.0, replaces: shop.v1.0.0}]}",
		"{schema: olm.bundle, image: 'IMAGE'}", "{schema: olm.bundle, image: shop/1.1.0}",
	}
	basic := render(t, file("schema: olm.template.basic\nentries:\n- "+strings.Join(entries, "\n- ")), "")
	wantHeads(t, basic, "shop\tfast\tfast\tshop.v1.1.0")
	if render(t, file("---\n"+strings.Join(entries, "\n---\n")), "") != basic || !strings.Contains(basic, registry+"/shop:v1.0.0") {
		t.Errorf("the form without a wrapper differs, or the image is lost:\n%.2000s", basic)
	}
	wantHeads(t, render(t, file("Schema: olm.semver\nGenerateMajorChannels: true\nGenerateMinorChannels: true\n"+
		"Candidate: {Bundles: [{Image: 'IMAGE'}, {Image: shop/1.0.1}, {Image: shop/1.1.0}]}\nStable: {Bundles: [{Image: shop/1.0.1}]}"), ""),
		"shop\tstable-v1.0\tcandidate-v1\tshop.v1.1.0", "shop\tstable-v1.0\tcandidate-v1.0\tshop.v1.0.1", "shop\tstable-v1.0\tcandidate-v1.1\tshop.v1.1.0",
		"shop\tstable-v1.0\tstable-v1\tshop.v1.0.1", "shop\tstable-v1.0\tstable-v1.0\tshop.v1.0.1")

	for text, want := range map[string]string{
		"schema: olm.semver":                                                                         "no bundles",
		"schema: olm.semver\nstabel: {}":                                                             "stabel",
		"schema: olm.semver\nstable: {bundles: [{image: shop/9}]}":                                   "shop/9 is neither",
		"schema: olm.template.basic\nentries: [{schema: olm.bundle, image: shop}]":                   "is no bundle",
		"schema: olm.template.basic\nentries: [{schema: olm.bundle, image: 'IMAGE', package: shop}]": "entry 1 is an olm.bundle",
		"schema: olm.template.basic\nentires: []":                                                    "its keys are entires, schema",
		"schema: olm.template.basic\nentries: 3":                                                     "entries is not a list",
	} {
		if _, err := newReader(t, "").Read(t.Context(), file(text)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "template.yaml") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
