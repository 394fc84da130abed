package compose

import (
	"io/fs"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

const (
	// ImageDir is where an image keeps its manifests and its SettingsFile.
	ImageDir = "/usr/share/csv-generator"
	// SettingsFile is the name of the file that holds Settings.
	SettingsFile = "csv-generator.yaml"

	settingsFormat = 1
	versionMark    = "{version}"
)

// Settings is what an operator's repository says about generating its CSV.
type Settings struct {
	Format  int    `yaml:"format"`
	Package string `yaml:"package"`
	// Name is that of the CSV, with {version} for its version.
	Name     string   `yaml:"name"`
	Channels []string `yaml:"channels"`
	// Manifests and Base are paths below the file's directory.
	Manifests []string `yaml:"manifests"`
	Base      string   `yaml:"base"`
	// Deployment and Container say where the operator itself runs.
	Deployment string `yaml:"deployment"`
	Container  string `yaml:"container"`
	// Images and Values map flags to variables of that container.
	Images map[string]string `yaml:"images"`
	Values map[string]string `yaml:"values"`
	// Aliases map more names to flags.
	Aliases map[string]string `yaml:"aliases"`
	// Omit lists objects to leave out, each as KIND or KIND/NAME.
	Omit []string `yaml:"omit"`
	// Components are those that a merge on this base must have.
	Components []string `yaml:"components"`

	// declared are its dependencies and properties.
	declared []catalog.Property
}

var flagName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_.-]+$`)

// ParseSettings reads a SettingsFile. The error is a finding.
func ParseSettings(origin string, data []byte) (*Settings, error) {
	docs, err := manifest.Settings[Settings](data)
	if err != nil {
		return nil, invalid(origin, "%v", err)
	}
	if len(docs) != 1 {
		return nil, invalid(origin, "has %d documents, and needs one", len(docs))
	}
	s := docs[0]
	if s.Format != settingsFormat {
		return nil, invalid(origin, "needs `format: %d`, the only format that this davit reads", settingsFormat)
	}
	if err := checkKeys(origin, data); err != nil {
		return nil, err
	}
	if s.declared, err = bundle.ParseDeclared(origin, data); err != nil {
		return nil, err
	}
	return s, s.check(origin)
}

// checkKeys keeps a misspelt key from doing nothing.
func checkKeys(origin string, data []byte) error {
	known := []string{"dependencies", "properties"}
	for field := range reflect.TypeFor[Settings]().Fields() {
		if field.IsExported() {
			known = append(known, field.Tag.Get("yaml"))
		}
	}
	values, _ := manifest.Values(data) // It has been parsed before.
	for _, value := range values {
		fields, _ := value.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if !slices.Contains(known, key) {
				return invalid(origin, "has the unknown key %q; did you mean %s?", key, finding.Nearest(key, known)[0])
			}
		}
	}
	return nil
}

func (s *Settings) check(origin string) error {
	if s.Name != "" && !strings.Contains(s.Name, versionMark) {
		return invalid(origin, "the name %q lacks %s, so all versions would share it", s.Name, versionMark)
	}
	for _, name := range append([]string{s.Base}, s.Manifests...) {
		if !fs.ValidPath(path.Clean(name)) {
			return invalid(origin, "the path %q leaves the file's directory", name)
		}
	}
	flags, variables := map[string]bool{}, map[string]string{}
	for i, mapping := range []map[string]string{s.Images, s.Values, s.Aliases} {
		for _, flag := range slices.Sorted(maps.Keys(mapping)) {
			target, isAlias := mapping[flag], i == 2
			switch {
			case !flagName.MatchString(flag):
				return invalid(origin, "%q is not the name of a flag", flag).WithRemedy("write it without dashes in front, as in controller-image")
			case flags[flag]:
				return invalid(origin, "has the flag %s twice", flag)
			case isAlias:
			case len(validation.IsEnvVarName(target)) > 0:
				return invalid(origin, "maps %s to %q, which is not the name of a variable", flag, target)
			case variables[target] != "":
				return invalid(origin, "maps both %s and %s to %s", variables[target], flag, target)
			default:
				variables[target] = flag
			}
			flags[flag] = true
		}
	}
	return nil
}

// Variables maps each flag of Images and Values to its variable.
func (s *Settings) Variables() map[string]string {
	all := map[string]string{}
	maps.Copy(all, s.Images)
	maps.Copy(all, s.Values)
	return all
}
