package compose

import (
	"path/filepath"
	"testing"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
)

// Manifests are refused with a cause, or give a bundle that can be read.
func FuzzGenerate(f *testing.F) {
	files := [][]byte{[]byte(sample(f, "kustomize.yaml")), []byte(sample(f, "helm.yaml"))}
	for i := range files {
		f.Add(uint8(i), uint8(0), files[i])
		f.Add(uint8(i), uint8(30), []byte("null"))
		f.Add(uint8(i), uint8(50), []byte("[{name: a}]"))
	}
	f.Fuzz(func(t *testing.T, which, line uint8, value []byte) {
		source := &Source{Origin: "in.yaml"}
		if err := source.AddStream(source.Origin, fixture.Graft(files[int(which)%len(files)], line, value)); err != nil {
			if fault := finding.From(err, "", ""); fault.Code == "" || fault.Object != source.Origin {
				t.Fatalf("got %+v", fault)
			}
			return
		}
		op, findings := Generate(source, someRelease)
		if refused := len(finding.Blocking(findings)) > 0; refused != (op == nil) {
			t.Fatalf("got %v, %v", op, finding.Join(findings))
		}
		if op != nil {
			must(t, new(Source).AddDir(filesOf(op), "bundle"))
		}
	})
}

// Settings are refused by their file, or name no path outside its directory.
func FuzzSettings(f *testing.F) {
	f.Add([]byte("format: 1\nname: app.v{version}\nmanifests: [a/b.yaml]\nbase: base.yaml\nimages: {app-image: APP}\naliases: {old: app-image}\nomit: [Role/a]\n"))
	f.Add([]byte(`{"format": 1, "manifests": ["a/../../b"], "dependencies": []}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := ParseSettings(SettingsFile, data)
		if err != nil {
			if fault := finding.From(err, "", ""); fault.Code == "" || fault.Object != SettingsFile {
				t.Fatalf("got %+v", fault)
			}
			return
		}
		for _, name := range append(s.Manifests, s.Base) {
			if name != "" && !filepath.IsLocal(name) {
				t.Fatalf("%q leaves the directory", name)
			}
		}
	})
}
