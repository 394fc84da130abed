package sandbox_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox"
	"github.com/davit/davit/internal/sandbox/protocol"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
)

// starterVariable makes the test binary call Up with the Options that it holds,
// for the tests in which the starter has to be a process of its own.
const starterVariable = "DAVIT_TEST_STARTER"

func TestMain(m *testing.M) {
	encoded := os.Getenv(starterVariable)
	if encoded == "" {
		os.Exit(m.Run())
	}
	var opts sandbox.Options
	err := json.Unmarshal([]byte(encoded), &opts)
	if err == nil {
		_, err = sandbox.Up(context.Background(), opts)
	}
	fmt.Println(err)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestLifecycle(t *testing.T) {
	t.Parallel()
	opts := options(t)
	// Far longer than the path of a socket may be.
	opts.Dir = filepath.Join(opts.Dir, strings.Repeat("long, with spaces ", 10))
	t.Cleanup(func() { down(t, opts.Dir) })
	opts.Bare = true
	dir := protocol.Dir(opts.Dir)

	up(t, opts)
	for path, want := range map[string]fs.FileMode{opts.Dir: 0o700, dir.Private(): 0o700, dir.Kubeconfig(): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v; want mode %v", path, info, err, want)
		}
	}
	if _, err := sandbox.Up(t.Context(), opts); !errors.Is(err, sandbox.ErrRunning) {
		t.Errorf("a second Up gave %v, want ErrRunning", err)
	}
	const marker = "/api/v1/namespaces/default/configmaps/marker"
	if status := request(t, dir, "POST", filepath.Dir(marker), `{"metadata":{"name":"marker"}}`); status != 201 {
		t.Fatalf("creating an object: status %d", status)
	}

	notes := filepath.Join(opts.Dir, "notes.txt")
	write(t, notes, "mine")
	pid := sandbox.Owner(dir)
	down(t, opts.Dir)
	if syscall.Kill(pid, 0) == nil {
		t.Errorf("process %d outlived Down", pid)
	}
	for path, want := range map[string]bool{notes: true, dir.ClusterLog(): true, dir.Kubeconfig(): false, dir.Run(): false} {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("after Down, %s exists: %t, want %t", path, err == nil, want)
		}
	}

	up(t, opts)
	if status := request(t, dir, "GET", marker, ""); status != 404 {
		t.Errorf("an object of the earlier cluster: status %d, want 404", status)
	}
}

func TestManagerIsSupervised(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	opts := options(t)
	dir := protocol.Dir(opts.Dir)
	var progress strings.Builder
	opts.Progress = &progress
	pids := filepath.Join(t.TempDir(), "pids")
	opts.ManagerProgram = script(t, fmt.Sprintf(`echo $$ >>%q; exec %q "$@"`, pids, program(t, "davit-manager")))

	up(t, opts)
	if !strings.Contains(progress.String(), "Catalog examples is ready") {
		t.Errorf("the progress does not name the built-in catalog:\n%s", &progress)
	}
	if !strings.Contains(progress.String(), "Metrics are at http://127.0.0.1:") {
		t.Errorf("the progress does not say where the metrics are:\n%s", &progress)
	}
	const shop = "/apis/packages.operators.coreos.com/v1/namespaces/default/packagemanifests/shop"
	if status := request(t, dir, "GET", shop, ""); status != 200 {
		t.Fatalf("an example package, straight after Up: status %d", status)
	}

	kill(t, awaitPID(t, pids, 1))
	awaitPID(t, pids, 2)
	sandboxtest.Eventually(t, "the second manager to serve", func() error {
		if status := request(t, dir, "GET", shop, ""); status != 200 {
			return fmt.Errorf("status %d", status)
		}
		return nil
	})

	kill(t, sandbox.Owner(dir))
	awaitNoProcess(t, dir)

	// What a killed sandbox leaves behind does not stand in the way.
	opts.Bare = true
	up(t, opts)
}

func TestGivenCatalogsAreLoaded(t *testing.T) {
	t.Parallel()
	opts := options(t)
	var progress strings.Builder
	opts.Progress = &progress
	empty, broken := filepath.Join(t.TempDir(), "a=b, c"), t.TempDir()
	if err := os.Mkdir(empty, 0o700); err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(broken, "catalog.json"), `{"schema": "olm.package", `)
	opts.Catalogs = []sandbox.Catalog{{Name: "empty", Path: empty}, {Name: "broken", Path: broken}}

	up(t, opts)
	for _, want := range []string{"Catalog empty is ready", "Catalog broken", "catalog.json"} {
		if !strings.Contains(progress.String(), want) {
			t.Errorf("the progress lacks %q:\n%s", want, &progress)
		}
	}
	const examples = "/apis/operators.coreos.com/v1alpha1/namespaces/olm/catalogsources/examples"
	if status := request(t, protocol.Dir(opts.Dir), "GET", examples, ""); status != 404 {
		t.Errorf("the built-in catalog: status %d, want 404", status)
	}
}

func TestFailedStartGivesTheCause(t *testing.T) {
	t.Parallel()
	for name, set := range map[string]func(*sandbox.Options, string){
		"davit-sandbox": func(o *sandbox.Options, path string) { o.SandboxProgram, o.Bare = path, true },
		"davit-manager": func(o *sandbox.Options, path string) { o.ManagerProgram = path },
	} {
		t.Run(name, func(t *testing.T) {
			opts := options(t)
			set(&opts, script(t, "echo 'out of teapots' >&2; exit 3"))
			_, err := sandbox.Up(t.Context(), opts)
			wantError(t, err, name, "exit status 3", "out of teapots")
			if err := noProcess(protocol.Dir(opts.Dir)); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestInterruptedStartLeavesNothing(t *testing.T) {
	t.Parallel()
	opts := options(t)
	dir := protocol.Dir(opts.Dir)
	pids := filepath.Join(t.TempDir(), "pids")
	opts.ManagerProgram = script(t, fmt.Sprintf("echo $$ >>%q; exec sleep 600", pids))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := sandbox.Up(ctx, opts)
		result <- err
	}()

	awaitPID(t, pids, 1)
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	if err := noProcess(dir); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(dir.Kubeconfig()); err == nil {
		t.Error("the kubeconfig is still there")
	}
}

func TestAttachedSandboxEndsWithItsStarter(t *testing.T) {
	t.Parallel()
	opts := options(t)
	opts.Bare = true
	upAndDie(t, opts)
	awaitNoProcess(t, protocol.Dir(opts.Dir))
}

func TestDetachedSandboxLastsAsLongAsItsDirectory(t *testing.T) {
	t.Parallel()
	opts := options(t)
	opts.Bare, opts.Attached = true, false
	dir := protocol.Dir(opts.Dir)
	upAndDie(t, opts)
	if status := request(t, dir, "GET", "/readyz", ""); status != 200 {
		t.Errorf("/readyz: status %d", status)
	}
	if err := os.RemoveAll(dir.Private()); err != nil {
		t.Fatal(err)
	}
	awaitNoProcess(t, dir)
}

func TestBadOptionsWriteNothing(t *testing.T) {
	t.Parallel()
	good := t.TempDir()
	file := filepath.Join(good, "file")
	write(t, file, "")
	for want, opts := range map[string]sandbox.Options{
		`catalog a: the directory "nowhere" does not exist`: {Catalogs: []sandbox.Catalog{{Name: "a", Path: "nowhere"}}},
		`catalog a: the directory "" does not exist`:        {Catalogs: []sandbox.Catalog{{Name: "a"}}},
		"is not a directory":                                {Catalogs: []sandbox.Catalog{{Name: "a", Path: file}}},
		`catalog "My_Catalog": not a valid name`:            {Catalogs: []sandbox.Catalog{{Name: "My_Catalog", Path: good}}},
		"catalog a is given twice":                          {Catalogs: []sandbox.Catalog{{Name: "a", Path: good}, {Name: "a", Path: good}}},
		"cannot serve a catalog":                            {Catalogs: []sandbox.Catalog{{Name: "a", Path: good}}, Bare: true},
	} {
		opts.Dir = filepath.Join(t.TempDir(), "sandbox")
		_, err := sandbox.Up(t.Context(), opts)
		wantError(t, err, want)
		down(t, opts.Dir)
		if _, err := os.Stat(opts.Dir); err == nil {
			t.Errorf("%s: the directory was created", want)
		}
	}
}

func TestMissingProgram(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := sandbox.Up(t.Context(), sandbox.Options{Dir: t.TempDir()})
	wantError(t, err, "davit-sandbox is neither in", "nor on PATH")
}

func TestOtherFilesAreNeverReplaced(t *testing.T) {
	t.Parallel()
	const ours, theirs = `{"name": "davit-sandbox", "cluster": {}}`, `{"name": "production", "cluster": {}}`
	kubeconfig := func(clusters string) string {
		return `{"apiVersion": "v1", "kind": "Config", "clusters": [` + clusters + `]}`
	}
	for name, files := range map[string]map[string]string{
		"a kubeconfig":                 {"kubeconfig": kubeconfig(theirs)},
		"another sandbox's kubeconfig": {"kubeconfig": kubeconfig(ours)},
		"a kubeconfig with additions":  {"kubeconfig": kubeconfig(ours + "," + theirs), ".davit-sandbox/format": "1\n"},
		"a directory of the same name": {".davit-sandbox/run/notes": "mine"},
		"a later format":               {".davit-sandbox/run/notes": "mine", ".davit-sandbox/format": "99\n"},
	} {
		t.Run(name, func(t *testing.T) {
			opts := options(t)
			opts.Bare = true
			for path, content := range files {
				write(t, filepath.Join(opts.Dir, path), content)
			}
			_, err := sandbox.Up(t.Context(), opts)
			wantError(t, err, "choose another directory")
			down(t, opts.Dir)
			for path, want := range files {
				if got, err := os.ReadFile(filepath.Join(opts.Dir, path)); string(got) != want {
					t.Errorf("%s: got %q, %v; want %q", path, got, err, want)
				}
			}
		})
	}
}

func options(t *testing.T) sandbox.Options {
	dir := t.TempDir()
	t.Cleanup(func() { down(t, dir) })
	return sandbox.Options{Dir: dir, Attached: true, SandboxProgram: program(t, "davit-sandbox"), ManagerProgram: program(t, "davit-manager")}
}

func program(t *testing.T, name string) string {
	t.Helper()
	path, err := sandboxtest.Program(name)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func up(t *testing.T, opts sandbox.Options) {
	t.Helper()
	if _, err := sandbox.Up(t.Context(), opts); err != nil {
		t.Fatal(err)
	}
}

func down(t *testing.T, dir string) {
	t.Helper()
	if err := sandbox.Down(context.Background(), dir); err != nil {
		t.Fatal(err)
	}
}

// upAndDie calls Up in another process, and kills that once Up has returned.
func upAndDie(t *testing.T, opts sandbox.Options) {
	t.Helper()
	encoded, encodeErr := json.Marshal(opts)
	self, selfErr := os.Executable()
	starter := exec.CommandContext(t.Context(), self)
	starter.Env = append(os.Environ(), starterVariable+"="+string(encoded))
	_, stdinErr := starter.StdinPipe()
	stdout, stdoutErr := starter.StdoutPipe()
	if err := errors.Join(encodeErr, selfErr, stdinErr, stdoutErr, starter.Start()); err != nil {
		t.Fatal(err)
	}
	result, _ := bufio.NewReader(stdout).ReadString('\n')
	kill(t, starter.Process.Pid)
	_ = starter.Wait()
	if result != "<nil>\n" {
		t.Fatalf("Up: %s", result)
	}
}

func kill(t *testing.T, pid int) {
	t.Helper()
	if pid <= 0 {
		t.Fatalf("no process to kill: %d", pid)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

// awaitPID returns the nth line of a file that a script appends its process id to.
func awaitPID(t *testing.T, path string, n int) (pid int) {
	t.Helper()
	sandboxtest.Eventually(t, fmt.Sprintf("start %d of the manager", n), func() (err error) {
		content, _ := os.ReadFile(path)
		pids := strings.Fields(string(content))
		if len(pids) < n {
			return fmt.Errorf("%d so far", len(pids))
		}
		pid, err = strconv.Atoi(pids[n-1])
		return err
	})
	return pid
}

// noProcess relies on the lock that each of a sandbox's processes inherits.
func noProcess(dir protocol.Dir) error {
	f, err := os.Open(string(dir))
	if err != nil {
		return err
	}
	defer f.Close()
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("a process of the sandbox is left: %w", err)
	}
	return syscall.Flock(int(f.Fd()), syscall.LOCK_UN)
}

func awaitNoProcess(t *testing.T, dir protocol.Dir) {
	t.Helper()
	sandboxtest.Eventually(t, "the sandbox to end", func() error { return noProcess(dir) })
}

func request(t *testing.T, dir protocol.Dir, verb, path, body string) (status int) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig())
	if err != nil {
		t.Fatal(err)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	req, err := http.NewRequestWithContext(t.Context(), verb, config.Host+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func script(t *testing.T, body string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "script")
	// A fork in another test would hold the file open for writing, and Linux refuses to run such a file.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}
