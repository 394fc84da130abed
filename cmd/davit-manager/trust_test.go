package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestTrustFlags(t *testing.T) {
	s, err := parse(strings.Fields("--namespace own --pull-secret a,other/b --blocked-network 10.1.2.3/8 --cache-size 0 --namespace-disk 512Mi"))
	got := fmt.Sprint(s.Registries.PullSecrets, s.Network.Blocked, s.CacheSize, s.NamespaceDisk>>20, s.NamespaceMemory>>20)
	if want := "[own/a other/b] [10.0.0.0/8] 0 512 64"; err != nil || got != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
	for args, want := range map[string]string{
		"--pull-secret a/b/c":               "NAMESPACE/NAME",
		"--allowed-network 10.0.0.1":        "such as 10.0.0.0/8",
		"--allowed-registry https://a.test": "HOST[:PORT][/PATH]",
		"--cache-size 512m":                 "at least 1Mi",
		"--registry-ca absent.pem":          "absent.pem",
		"--registries-conf absent.conf":     "absent.conf",
		"--fetch-through-pods":              "needs --helper-image",
		"--unscoped-namespaces olm":         "needs --require-scoped-groups",
	} {
		if _, err := parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
