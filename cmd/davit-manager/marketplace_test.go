package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestMarketplaceFlags(t *testing.T) {
	for args, want := range map[string]string{
		"":              "[] 1h0m0s",
		"--marketplace": "[marketplace openshift-marketplace] 1h0m0s",
		"--marketplace --marketplace-namespaces b,a,b --marketplace-poll 5m": "[a b] 5m0s",
		"--marketplace-poll 5m":                      "need --marketplace",
		"--marketplace --marketplace-poll 0":         "at least 1s",
		"--marketplace --marketplace-namespaces a/b": "names of namespaces",
		"--marketplace --marketplace-namespaces=":    "names of namespaces",
	} {
		s, err := parse(strings.Fields(args))
		got := fmt.Sprint(s.Marketplace.Namespaces, s.Marketplace.Poll)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}
