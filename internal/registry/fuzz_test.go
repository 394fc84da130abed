package registry

import (
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
)

// A file that is accepted gives routes that are references, and none for what it blocks.
func FuzzConf(f *testing.F) {
	f.Add("[[registry]]\nprefix = 'a.example/team'\nlocation = 'b.example:5000/x'\n[[registry.mirror]]\nlocation = 'm.example'\npull-from-mirror = 'tag-only'\n", "a.example/team/app:v1")
	f.Add("[[registry]]\nprefix = '*.example'\nblocked = true\n[registries.block]\nregistries = ['docker.io']\n", "a.example/app:v1")
	f.Fuzz(func(t *testing.T, text, image string) {
		c := &Config{rules: map[string]rule{}}
		ref, err := name.ParseReference(image)
		if err != nil || c.addConf(text) != nil {
			return
		}
		for prefix := range c.rules {
			if again, err := parsePrefix(prefix, true); err != nil || again != prefix {
				t.Fatalf("the prefix %q becomes %q, %v", prefix, again, err)
			}
		}
		routes, err := c.Routes(ref)
		r, _ := c.ruleOf(Name(ref))
		if err == nil && (len(routes) == 0 || r.blocked && len(routes) > len(r.mirrors)) {
			t.Fatalf("%d routes by %+v", len(routes), r)
		}
	})
}

// A hosts.toml is refused, or gives its hosts and then the server.
func FuzzHosts(f *testing.F) {
	f.Add("server = 'https://a.example'\n[host.'http://m.example/x']\noverride_path = true\n[host.'http://m.example/x'.header]\nx = ['a', 'b']\n[host.n]\nskip_verify = true\n")
	f.Add("Host = {'m.example' = {capabilities = ['pull']}}")
	// These keys would have it read any file of this machine.
	namesFile := regexp.MustCompile(`(?i)\bca\b|client|\\`)
	f.Fuzz(func(t *testing.T, text string) {
		if namesFile.MatchString(text) {
			return
		}
		endpoints, err := parseHosts(text, "")
		if err != nil {
			return
		}
		var file struct{ Host map[string]toml.Primitive }
		if _, err := toml.Decode(text, &file); err != nil || len(endpoints) != len(file.Host)+1 {
			t.Fatalf("got %+v for %d hosts: %v", endpoints, len(file.Host), err)
		}
	})
}

// An address of a hosts.toml gives a host, and a root that a path can be added to.
func FuzzHostAddress(f *testing.F) {
	f.Add("http://mirror/a/../b/v2/", false)
	f.Add("Registry-1.docker.io:443", true)
	f.Fuzz(func(t *testing.T, address string, override bool) {
		e, err := parseAddress(address, override)
		if err != nil {
			return
		}
		if e.host == "" || strings.ContainsAny(e.host, "/@") || e.root != "" && path.Join("/", e.root, "x") != e.root+"x" {
			t.Fatalf("got %+v", e)
		}
	})
}

// No fault quotes a Secret, and credentials go to no host that it does not name.
func FuzzPullSecret(f *testing.F) {
	const password = "hunter2"
	f.Add(`{"auths": {"https://a.example/v1/": {"username": "u", "password": "PASSWORD"}}}`)
	f.Add(`{"auths": {"*.example:5000/team": {"auth": "PASSWORD"}, "b.example": "PASSWORD"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var k Keyring
		k.Add(&corev1.Secret{Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{
			corev1.DockerConfigJsonKey: []byte(strings.ReplaceAll(text, "PASSWORD", password)),
		}})
		if strings.Contains(strings.Join(k.Faults, " "), password) {
			t.Fatalf("got %q", k.Faults)
		}
		if keys := k.For("elsewhere.invalid/app:v1"); len(keys) > 0 && !strings.ContainsAny(text, `*[\`) && !strings.Contains(strings.ToLower(text), "elsewhere") {
			t.Fatalf("got %+v", keys)
		}
	})
}
