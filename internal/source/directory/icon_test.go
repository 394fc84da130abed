package directory

import (
	"fmt"
	"testing"

	"github.com/davit/davit/internal/fixture"
)

func TestEveryFormatGivesIcons(t *testing.T) {
	o := fixture.Operator{Package: "a", Version: "1.0.0", EditCSV: fixture.WithIcon("<svg/>")}
	fileBased := func(icon string) map[string][]byte {
		return map[string][]byte{"catalog.json": fmt.Appendf(nil, `{"schema": "olm.package", "name": "a", "icon": %s}
{"schema": "olm.channel", "package": "a", "name": "stable", "entries": [{"name": "a.v1"}]}
{"schema": "olm.bundle", "package": "a", "name": "a.v1", "image": "registry.invalid/a", "properties": [{"type": "olm.package", "value": {"packageName": "a", "version": "1.0.0"}}]}`, icon)}
	}
	for name, c := range map[string]struct {
		files map[string][]byte
		want  string
	}{
		"bundles": {o.Files(t), "image/svg+xml <svg/>"},
		"package manifests": {map[string][]byte{
			"package.yaml": []byte("{packageName: a, channels: [{name: stable, currentCSV: a.v1.0.0}]}"),
			"1/csv.yaml":   fixture.YAML(t, o.CSV()), "1/crd.yaml": fixture.YAML(t, o.CRD()),
		}, "image/svg+xml <svg/>"},
		"file-based, folded": {fileBased(`{"mediatype": "image/svg+xml", "base64data": "PHN2 Zy8+\n"}`), "image/svg+xml <svg/>"},
		"not base64":         {fileBased(`{"base64data": "<svg/>"}`), ""},
		"not an object":      {fileBased(`[]`), ""},
	} {
		dir := t.TempDir()
		fixture.WriteFiles(t, dir, c.files)
		cached := t.TempDir()
		for _, cacheDir := range []string{"", cached, cached} {
			s, err := Load(t.Context(), dir, cacheDir)
			if err != nil || len(s.Catalog.Problems) > 0 {
				t.Fatalf("%s: %+v, %v", name, s, err)
			}
			icon, err := s.Content.Icon(s.Catalog.Package("a").Bundles[0])
			got := ""
			if icon != nil {
				got = icon.MediaType + " " + string(icon.Data)
			}
			if err != nil || got != c.want {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		}
	}
}
