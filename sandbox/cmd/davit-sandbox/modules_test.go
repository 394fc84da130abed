package main

import (
	"encoding/json"
	"os/exec"
	"testing"
)

// A module at two versions is compiled twice, and so is all that imports it.
func TestBothModulesUseTheSameVersions(t *testing.T) {
	root, own := requirements(t, "../../../go.mod"), requirements(t, "../../go.mod")
	common := 0
	for module, want := range root {
		if got, ok := own[module]; ok {
			common++
			if got != want {
				t.Errorf("%s is %s in go.mod, but %s in sandbox/go.mod", module, want, got)
			}
		}
	}
	if common == 0 {
		t.Error("found no module in common")
	}
}

// requirements returns the version of each module, after replacement.
func requirements(t *testing.T, path string) map[string]string {
	t.Helper()
	type module struct{ Path, Version string }
	var file struct {
		Require []module
		Replace []struct{ Old, New module }
	}
	out, err := exec.CommandContext(t.Context(), "go", "mod", "edit", "-json", path).Output()
	if err == nil {
		err = json.Unmarshal(out, &file)
	}
	if err != nil {
		t.Fatalf("reading %s: %v", path, err)
	}
	versions := map[string]string{}
	for _, m := range file.Require {
		versions[m.Path] = m.Version
	}
	for _, r := range file.Replace {
		versions[r.Old.Path] = r.New.Version
	}
	return versions
}
