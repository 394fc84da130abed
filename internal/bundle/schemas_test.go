package bundle

import (
	"flag"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/fixture"
)

var wholeCorpus = flag.Bool("whole-corpus", false, "compare the two parsers on every bundle, which takes minutes")

// agree fails unless leaving out the schemas makes no difference.
func agree(t *testing.T, fsys fs.FS, dir string) {
	t.Helper()
	files, err := ReadFiles(fsys, dir)
	must(t, err)
	fast, fastErr := files.Summary()
	full, fullErr := files.fullSummary()
	if diff := cmp.Diff(fullErr, fastErr); diff != "" {
		t.Errorf("%s: %s", dir, diff)
	}
	if fast != nil && full != nil {
		// The CSVs are large, and take the same path in both.
		fast.CSV, full.CSV = nil, nil
	}
	if diff := cmp.Diff(full, fast); diff != "" {
		t.Errorf("%s: %s", dir, diff)
	}
}

func TestSkippingSchemasAgreesWithTheFullParser(t *testing.T) {
	const schema = "      openAPIV3Schema:\n"
	padding := "        description: |\n" + strings.Repeat("          name: v9\n\n", minSkipped/16)
	large := replace(crdPath, schema, schema+padding)
	if data := sample(t, large)[crdPath].Data; len(cutSchemas(data)) > len(data)/10 {
		t.Fatal("the sample's schema is not cut")
	}
	for name, edits := range map[string][]edit{
		"plain":   {large},
		"CRLF":    {large, func(_ *testing.T, s saved) { s[crdPath] = []byte(strings.ReplaceAll(string(s[crdPath]), "\n", "\r\n")) }},
		"comment": {large, replace(crdPath, schema, schema+"# at the margin\n")},
		"anchor in the schema": {large, replace(crdPath, schema, schema+"        title: &v v2\n"),
			replace(crdPath, "name: v1", "name: &v v1"), replace(crdPath, "    storage: true\n", "    storage: true\n  - name: *v\n")},
		"text at the margin":   {large, replace(crdPath, schema, schema+"        title: \"a\nb\"\n")},
		"fault after a schema": {large, replace(crdPath, "    served: true\n", "    served: true\n      a: b\n")},
		"twice, with another schema": {large, func(_ *testing.T, s saved) {
			s["manifests/x.yaml"] = []byte(strings.Replace(string(s[crdPath]), "v9", "v8", 1))
		}},
		"in the CSV's text": {annotate("olm.skipRange: |\n      openAPIV3Schema:\n" + strings.Repeat("        x\n", minSkipped/8))},
	} {
		t.Run(name, func(t *testing.T) { agree(t, sample(t, edits...), ".") })
	}
}

func TestFaultInASkippedSchemaShowsWhenTheBundleIsRead(t *testing.T) {
	const schema = "      openAPIV3Schema:\n"
	broken := replace(crdPath, schema, schema+"        a: b: "+strings.Repeat("c", minSkipped)+"\n")
	_, err := summary(t, broken)
	must(t, err)
	if _, err := Read(sample(t, broken)); err == nil || !strings.HasPrefix(err.Error(), crdPath+": invalid YAML: line") {
		t.Errorf("got %v", err)
	}
}

func TestSkippingSchemasAgreesOnRealBundles(t *testing.T) {
	name := "starter"
	if *wholeCorpus {
		name = "bundles"
	}
	fsys := os.DirFS(fixture.Corpus(t, name))
	dirs, err := fs.Glob(fsys, "operators/*/*/"+ManifestsDir)
	must(t, err)
	if len(dirs) == 0 {
		t.Fatal("the corpus has no bundles")
	}
	for i, dir := range dirs {
		if *wholeCorpus || i%12 == 0 {
			agree(t, fsys, path.Dir(dir))
		}
	}
}
