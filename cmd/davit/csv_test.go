package main

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/manifests"
	"github.com/operator-framework/api/pkg/validation"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
)

// TestCSVScripts runs the scripts that need no cluster, and gives them none.
func TestCSVScripts(t *testing.T) {
	davit := program(t, "davit")
	s := scripts{t: t}
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("testdata", "csv"),
		RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"bundle": s.bundle, "exits": exits, "sample": s.sample, "validates": validates,
			"registries": s.registries, "image": s.image,
		},
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(davit)+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("DAVIT", davit)
			return nil
		},
	})
}

// readTree returns the files below a directory, or a lone file under the name ".".
func readTree(ts *testscript.TestScript, root string) map[string][]byte {
	files := map[string][]byte{}
	ts.Check(filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		below, _ := filepath.Rel(root, name)
		files[filepath.ToSlash(below)], err = os.ReadFile(name)
		return err
	}))
	return files
}

// sample NAME TO [OLD=NEW...] copies manifests from the tests of package compose, with text replaced.
func (s scripts) sample(ts *testscript.TestScript, _ bool, args []string) {
	var pairs []string
	for _, pair := range args[2:] {
		pairs = append(pairs, strings.SplitN(pair, "=", 2)...)
	}
	files := map[string][]byte{}
	for name, data := range readTree(ts, filepath.Join(fixture.Root(s.t), "internal", "compose", "testdata", args[0])) {
		files[path.Join(args[1], name)] = []byte(strings.NewReplacer(pairs...).Replace(string(data)))
	}
	fixture.WriteFiles(scriptTB{s.t, ts}, ts.MkAbs("."), files)
}

// validates DIR runs davit bundle validate and the default validators of operator-framework/api on a bundle.
func validates(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(ts.Exec("davit", "bundle", "validate", args[0]))
	b, err := manifests.GetBundleFromDir(ts.MkAbs(args[0]))
	ts.Check(err)
	results := validation.DefaultBundleValidators.Validate(b.ObjectsToValidate()...)
	if len(results) == 0 {
		ts.Fatalf("no validator ran")
	}
	for _, result := range results {
		if result.HasError() {
			ts.Fatalf("%s: %v", result.Name, result.Errors)
		}
	}
}

// registries serves one empty registry at two loopback addresses: $REGISTRY is
// open, and $PRIVATE wants the password "secret".
func (s scripts) registries(ts *testscript.TestScript, _ bool, _ []string) {
	handler := imagetest.Handler()
	open := httptest.NewServer(handler)
	private := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	ts.Defer(open.Close)
	ts.Defer(private.Close)
	ts.Setenv("REGISTRY", open.Listener.Addr().String())
	ts.Setenv("PRIVATE", private.Listener.Addr().String())
	fixture.WriteFiles(scriptTB{s.t, ts}, ts.MkAbs("login"), map[string][]byte{
		"config.json": fmt.Appendf(nil, `{"auths": {%q: {"username": "author", "password": "secret"}}}`, private.Listener.Addr()),
	})
}

// image IMAGE DIR AT pushes an image that has a directory at a path, and sets $DIGEST.
func (s scripts) image(ts *testscript.TestScript, _ bool, args []string) {
	files, tb := map[string][]byte{}, scriptTB{s.t, ts}
	for name, data := range readTree(ts, ts.MkAbs(args[1])) {
		files[path.Join(".", args[2], name)] = data
	}
	_, digest, _ := strings.Cut(imagetest.Push(tb, args[0], imagetest.Image(tb, nil, imagetest.Layer(tb, files))), "@")
	ts.Setenv("DIGEST", digest)
}
