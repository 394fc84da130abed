package marketplace

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	cnr "github.com/davit/davit/internal/source/appregistry/appregistrytest"
)

func TestCatalogRenderIsTheWayOff(t *testing.T) {
	t.Parallel()
	m, dir := newMarket(t), t.TempDir()
	m.registry.Push("one", "1.0.0", cnr.Flat(t, fixture.Chain("moved", "1.0.0", "1.1.0")...))
	m.registry.Push("two", "1.0.0", []byte("broken"))
	fixture.WriteFiles(t, dir, map[string][]byte{"token": []byte(token + "\n")})
	program, err := sandboxtest.Program("davit")
	m.Must(err)
	reference := "appregistry:" + m.registry.Endpoint + "/" + cnr.Namespace
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"appregistry:legacy", 1, "is written as in appregistry:https://"},
		{reference, 1, "give one in --token-file"},
		{reference + " --token-file absent", 1, "--token-file: open absent"},
		{reference + " --token-file token", 1, "--skip-broken"},
		{reference + " " + strings.Replace(reference, "127.0.0.1", "localhost", 1) + " --token-file token", 1, "a token is for one registry"},
		{reference + " --token-file token --skip-broken --output-dir catalog", 0, "repository two:1.0.0"},
	} {
		cmd := exec.CommandContext(t.Context(), program, strings.Fields("catalog render "+c.args)...)
		cmd.Dir = dir
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != c.status || !strings.Contains(string(out), c.says) {
			t.Fatalf("%s ends with %v and says:\n%s\nwant %d and %q", c.args, cmd.ProcessState, out, c.status, c.says)
		}
	}
	m.tenant.Upload(m.tenant.Catalog, filepath.Join(dir, "catalog"))
	m.tenant.Subscribe("moved")
	m.tenant.AwaitLatest("moved", "moved.v1.1.0")
}
