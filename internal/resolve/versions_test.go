package resolve_test

import (
	"testing"

	"github.com/blang/semver/v4"
	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/policy"
	"github.com/davit/davit/internal/resolve"
)

func within(text string) func(*resolve.Subscription) {
	r, err := policy.ParseRange(text)
	if err != nil {
		panic(err)
	}
	return func(s *resolve.Subscription) { s.Range = r }
}

func moving(to policy.End) func(*resolve.Subscription) {
	return func(s *resolve.Subscription) { s.Move = to }
}

func back(name string, properties ...catalog.Property) func(*resolve.Subscription) {
	pkg, version := split(name)
	return func(s *resolve.Subscription) {
		s.Recorded = &catalog.Bundle{Name: name, Package: pkg, Version: version, Properties: properties}
	}
}

func rejecting(name string) func(*resolve.Subscription) {
	_, version := split(name)
	return func(s *resolve.Subscription) {
		s.Rejected = append(s.Rejected, resolve.Rejected{Name: name, Version: version, Why: finding.New(finding.RolledBack, name, "was rolled back")})
	}
}

func versionScenarios() []scenario {
	line := []spec{op("a.v1"), op("a.v2"), op("a.v3"), op("a.v4")}
	skipping := []spec{op("a.v1"), op("a.v2"), op("a.v3").with(catalog.Edge{Replaces: "a.v1", Skips: []string{"a.v2"}})}
	island := []spec{op("a.v1"), op("a.v3").with(catalog.Edge{Replaces: "a.v2"}).in("new"), op("a.v4").in("new")}
	onV1 := func(parts ...func(*resolve.Subscription)) resolve.Input {
		return input(line, csv("a.v1"), sub("a", append(parts, at("a.v1"))...))
	}
	had := func(s *resolve.Subscription) { s.History = []semver.Version{{Major: 0}} }
	served := input(op("a.v1", needsAPI("X")), op("p.v1", provides("X")), sub("a"))
	served.Served = func(api catalog.GVK) bool { return api == gvk("X") }
	return []scenario{
		{"newest in range", input(line, sub("a", within("<4.0.0"))), "[a] a.v3"},
		{"pin on a skipped entry", input(skipping, sub("a", within("2.0.0"))), "[a] a.v2"},
		{"upgrade to a skipped entry", input(skipping, csv("a.v1"), sub("a", at("a.v1"), within("<3.0.0"))), "[a] a.v1>a.v2"},
		{"nothing in range", input(line, sub("a", within("9.x"))), "a!VersionNotFound"},
		{"range in another channel", input(island, sub("a", within("4.x"))), "a!VersionNotFound"},
		{"startingCSV out of range", input(line, sub("a", within("2.0.0"), starting("a.v1"))), "a!VersionOutOfRange"},
		{"upgrade in range", onV1(within("<3.0.0")), "[a] a.v1>a.v2"},
		{"held by range", onV1(within("1.x")), "a~HeldByRange"},
		{"no way out and back in", onV1(within("1.0.0 || 3.0.0")), "a~NoUpgradeEdge"},
		{"hops towards the range", onV1(within("3.0.0")), "[a] a.v1>a.v2"},
		{"no hop past the range", input(op("a.v1"), op("a.v2"), op("a.v3"), op("a.v4").with(catalog.Edge{Replaces: "a.v3", SkipRange: "<4.0.0"}),
			csv("a.v1"), sub("a", at("a.v1"), within("3.0.0"))), "[a] a.v1>a.v2"},
		{"range ahead of the catalog", onV1(within("9.x")), "a!VersionNotFound"},
		{"range out of reach", input(island, csv("a.v1"), sub("a", at("a.v1"), channel("new"), within("3.0.0"))), "a!NoUpgradeEdge"},
		{"range below", input(line, csv("a.v3"), sub("a", at("a.v3"), within("<3.0.0"))), "a!VersionOutOfRange"},
		{"range below, on record", onV1(within("0.x"), had), "a!VersionOutOfRange"},
		{"range of a provider", input(op("a.v1", needs("p", "2.0.0")), op("p.v1"), op("p.v2"), csv("p.v1"), sub("p", at("p.v1"), within("1.x")), sub("a")),
			"a!DependencyNotFound; p~HeldByRange"},
		{"move without an edge", onV1(moving("4.0.0")), "[a] a.v1>a.v4"},
		{"move back", input(line, csv("a.v3"), sub("a", at("a.v3"), moving("a.v1"), within(">=3.0.0"))), "[a] a.v3>a.v1"},
		{"move out of range", onV1(moving("4.0.0"), within("<4.0.0")), "a!VersionOutOfRange"},
		{"move to another channel", input(island, csv("a.v1"), sub("a", at("a.v1"), moving("4.0.0"))), "a!VersionNotFound"},
		{"move together with a dependant", input(island, op("d.v1", needs("a", "1.0.0")), op("d.v2", needs("a", "3.0.0")), csv("a.v1"), csv("d.v1", needs("a", "1.0.0")),
			sub("a", at("a.v1"), channel("new"), moving("3.0.0")), sub("d", at("d.v1"))), "[a d] a.v1>a.v3:new d.v1>d.v2"},
		{"back with no catalog", input(csv("a.v2"), sub("a", at("a.v2"), back("a.v1"))), "[a] a.v2>a.v1"},
		{"back against a dependant", input(line, csv("a.v2"), csv("d.v1", needs("a", "2.0.0")), sub("a", at("a.v2"), back("a.v1"))), "a!RequiredByDependant"},
		{"rejected head", input(line, csv("a.v3"), sub("a", at("a.v3"), rejecting("a.v4"))), "a~RolledBack"},
		{"edges of rejected versions", onV1(rejecting("a.v2"), rejecting("a.v3")), "[a] a.v1>a.v4"},
		{"pin on a rejected version", onV1(rejecting("a.v2"), within("2.0.0")), "a!RolledBack"},
		{"move to a rejected version", onV1(rejecting("a.v2"), moving("2.0.0")), "[a] a.v1>a.v2"},
		{"API served from another namespace", served, "[a] a.v1"},
	}
}

func TestProviders(t *testing.T) {
	got := resolve.Providers([]resolve.Installed{
		csv("a.v1", needs("p", "1.x"), needsAPI("X"), needsLabel("either"), needsAPI("Own"), provides("Own"), needsAPI("Absent")),
		csv("p.v1", provides("X")), csv("l.v1", label("either")), csv("m.v1", label("either"), needsAPI("Own")),
	})
	want := map[string][]string{"a.v1": {"p.v1"}, "m.v1": {"a.v1"}, "l.v1": nil, "p.v1": nil}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
