package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/configtest"
	"github.com/davit/davit/internal/fixture"
)

func TestAdd(t *testing.T) {
	skipping := func(csv *v1alpha1.ClusterServiceVersion) { csv.Spec.Skips = []string{"shop.v2.0.0"} }
	for name, c := range map[string]struct {
		operator fixture.Operator
		at       config.Placement
		// want is the new entry's channel and what it replaces, or else the error.
		want string
	}{
		"its own edge":        {fixture.Operator{Version: "3.0.0", Replaces: "2.0.0"}, config.Placement{}, "stable shop.v2.0.0"},
		"no edge":             {fixture.Operator{Version: "3.0.0"}, config.Placement{}, "stable shop.v2.0.0"},
		"skips the head":      {fixture.Operator{Version: "3.0.0", EditCSV: skipping}, config.Placement{}, "stable shop.v1.0.0"},
		"a new channel":       {fixture.Operator{Version: "1.5.0"}, config.Placement{Channels: []string{"lts", "lts"}}, "lts "},
		"a new package":       {fixture.Operator{Package: "bank", Version: "1.0.0", Channels: "beta"}, config.Placement{}, "beta "},
		"an edge by flag":     {fixture.Operator{Version: "3.0.0", Replaces: "1.0.0"}, config.Placement{Replaces: "shop.v2.0.0"}, "stable shop.v2.0.0"},
		"a second head":       {fixture.Operator{Version: "3.0.0", Replaces: "1.0.0"}, config.Placement{}, "it has 2 heads"},
		"older than the head": {fixture.Operator{Version: "1.5.0"}, config.Placement{}, "is older than shop.v2.0.0"},
		"there already":       {fixture.Operator{Version: "2.0.0"}, config.Placement{}, "has bundle shop.v2.0.0 already"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.operator.Package == "" {
				c.operator.Package = "shop"
			}
			b := configtest.Bundle(t, c.operator)
			catalog := configtest.Read(t, configtest.Package("shop", "stable: 1.0.0; 2.0.0 replaces=1.0.0"))
			before := configtest.Written(t, catalog, config.JSON)
			if err := catalog.Add(b, c.at); err != nil {
				if !strings.Contains(err.Error(), c.want) || configtest.Written(t, catalog, config.JSON) != before {
					t.Errorf("got %v, want %q and no change", err, c.want)
				}
				return
			}
			channel, replaces, _ := strings.Cut(c.want, " ")
			if head := catalog.Index().Package(c.operator.Package).Channel(channel).Head(); head.Bundle.Name != c.operator.Name() || head.Replaces != replaces {
				t.Errorf("the head is %s, which replaces %q", head.Bundle.Name, head.Replaces)
			}
			if _, err := configtest.Heads(configtest.Written(t, catalog, config.JSON)); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestWriteDirStaysInsideAnEmptyDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	sound := configtest.Package("shop", "stable: 1.0.0")
	if err := configtest.Read(t, sound, `{"schema":"x","package":"../up"}`).WriteDir(t.Context(), dir, config.YAML); err == nil {
		t.Error("a package's name led out of the directory")
	}
	if err := configtest.Read(t, sound).WriteDir(t.Context(), dir, config.YAML); err != nil {
		t.Fatal(err)
	}
	if err := configtest.Read(t).WriteDir(t.Context(), dir, config.YAML); err == nil {
		t.Error("a directory with content was accepted")
	}
	if _, err := os.Stat(filepath.Join(dir, "shop", "catalog.yaml")); err != nil {
		t.Error(err)
	}
}

func TestImagesIncludeThoseOfVariables(t *testing.T) {
	o := fixture.Operator{Package: "shop", Version: "1.0.0", Image: "registry.invalid/shop", EditCSV: func(csv *v1alpha1.ClusterServiceVersion) {
		csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{
			{Name: "RELATED_IMAGE_TILL", Value: "registry.invalid/till"}, {Name: "RELATED_IMAGE_LATE", Value: "$(REGISTRY)/late"}, {Name: "URL", Value: "a/b"},
		}
	}}
	c := &config.Catalog{}
	if err := c.Add(configtest.Bundle(t, o), config.Placement{}); err != nil {
		t.Fatal(err)
	}
	if images, err := c.Images(t.Context()); err != nil || strings.Join(images, " ") != "registry.invalid/shop registry.invalid/till" {
		t.Errorf("got %q, %v", images, err)
	}
	if strings.Contains(configtest.Written(t, c, config.JSON), "registry.invalid/till") {
		t.Error("relatedImages has more than with opm")
	}
}
