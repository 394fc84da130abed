package resolve_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/blang/semver/v4"
	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/resolve"
)

var update = flag.Bool("update", false, "rewrite testdata/messages.txt")

type scenario struct {
	name string
	in   resolve.Input
	want string
}

const anyVersion = ">=0.0.0"

func candidateScenarios() []scenario {
	line := []spec{op("a.v1"), op("a.v2"), op("a.v3")}
	skipping := []spec{
		op("a.v1"),
		op("a.v2").with(catalog.Edge{Replaces: "a.v1", SkipRange: "<2.0.0"}),
		op("a.v3"),
		op("a.v4").with(catalog.Edge{Replaces: "a.v2", Skips: []string{"a.v3"}}),
	}
	return []scenario{
		{"head", input(line, sub("a")), "[a] a.v3"},
		{"older entry if the head fails", input(op("a.v1"), op("a.v2", needsAPI("X")), sub("a")), "[a] a.v1"},
		{"startingCSV", input(line, sub("a", starting("a.v1"))), "[a] a.v1"},
		{"skipped startingCSV", input(skipping, sub("a", starting("a.v3"))), "[a] a.v3"},
		{"startingCSV has no fallback", input(op("a.v1"), op("a.v2", needsAPI("X")), sub("a", starting("a.v2"))), "a!DependencyNotFound"},
		{"startingCSV is ignored once installed", input(line, csv("a.v2"), sub("a", at("a.v2"), starting("gone"))), "[a] a.v2>a.v3"},
		{"one hop", input(line, csv("a.v1"), sub("a", at("a.v1"))), "[a] a.v1>a.v2"},
		{"at the head", input(line, csv("a.v3"), sub("a", at("a.v3"))), "nothing"},
		{"ahead of the head", input(line, csv("a.v9"), sub("a", at("a.v9"))), "nothing"},
		{"skipRange below the head, from an absent version", input(skipping, csv("a.v0"), sub("a", at("a.v0"))), "[a] a.v0>a.v2"},
		{"skipped entry is no target", input(skipping, csv("a.v2"), sub("a", at("a.v2"))), "[a] a.v2>a.v4"},
		{"skipped entry moves on", input(skipping, csv("a.v3"), sub("a", at("a.v3"))), "[a] a.v3>a.v4"},
		{"edge nearest the head", input(op("a.v1"), op("a.v2"), op("a.v3").with(catalog.Edge{Replaces: "a.v2", SkipRange: "<3.0.0"}),
			csv("a.v1"), sub("a", at("a.v1"))), "[a] a.v1>a.v3"},
		{"no edge to itself", input(op("a.v1").with(catalog.Edge{SkipRange: "<=1.0.0"}), csv("a.v1"), sub("a", at("a.v1"))), "nothing"},
		{"no channel: the default first", input(op("a.v1"), op("a.v2").in("alpha"), sub("a", channel(""))), "[a] a.v1"},
		{"no channel: then by name", input(op("a.v1", withdrawn), op("a.v2").in("alpha"), op("a.v3").in("beta"), sub("a", channel(""))), "[a] a.v2:alpha"},
		{"no channel: others are no news", input(op("a.v1"), op("a.v2").in("alpha"), csv("a.v1"), sub("a", channel(""), at("a.v1"))), "nothing"},
		{"edge into another package", input(op("b.v1", provides("X")).with(catalog.Edge{Replaces: "a.v1"}),
			csv("a.v1", provides("X")), sub("b", at("a.v1"))), "[b] a.v1>b.v1"},
		{"no upgrade from another catalog", input(op("a.v1"), cat("other", line...), csv("a.v1"), sub("a", at("a.v1"))), "nothing"},
		{"hold", input(line, csv("a.v1"), sub("a", at("a.v1"), hold)), "nothing"},
		{"hold still looks up the channel", input(line, csv("a.v1"), sub("a", at("a.v1"), hold, channel("fast"))), "a!ChannelNotFound"},
		{"withdrawn", input(op("a.v1", withdrawn), sub("a")), "a!BundleWithdrawn"},
		{"withdrawn upgrade", input(op("a.v1"), op("a.v2", withdrawn), csv("a.v1", withdrawn), sub("a", at("a.v1"))), "a~BundleWithdrawn"},
		{"dead end", input(op("a.v1"), op("a.v2"), op("a.v3").with(catalog.Edge{Replaces: "a.v2", Skips: []string{"a.v2"}}),
			csv("a.v1"), sub("a", at("a.v1"))), "a~NoUpgradeEdge"},
		{"edge only in another channel", input(op("a.v1").in("old"), op("a.v2").in("old"), op("a.v3"),
			csv("a.v1"), sub("a", at("a.v1"))), "a~NoUpgradeEdge"},
	}
}

func lookupScenarios() []scenario {
	twoHeads := []spec{op("a.v1").in("fast"), op("a.v2").in("fast").with(catalog.Edge{})}
	brokenBundle := cat("main", op("a.v1"))
	brokenBundle.Index.Problems = []catalog.Problem{{Package: "a", Bundle: "a.v2",
		Finding: finding.New(finding.CatalogBundleInvalid, "a/2/csv.yaml", "not YAML")}}
	return []scenario{
		{"wrong catalog", input(op("a.v1"), cat("other", op("b.v1")), sub("a", from("ns/main"))), "a!CatalogNotFound"},
		{"no catalog", input(sub("a")), "a!CatalogNotFound"},
		{"wrong package", input(op("kafka-operator.v1"), op("redis.v1"), sub("kafka")), "kafka!PackageNotFound"},
		{"package of another catalog", input(op("a.v1"), cat("other", op("b.v1")), sub("b")), "b!PackageNotFound"},
		{"wrong channel", input(op("a.v1").in("2.1", "1.0"), sub("a", channel("2.1.0"))), "a!ChannelNotFound"},
		{"wrong startingCSV", input(op("a.v1"), op("a.v20"), sub("a", starting("a.v21"))), "a!StartingCSVNotFound"},
		{"startingCSV of another channel", input(op("a.v1"), op("a.v2").in("fast"), sub("a", starting("a.v2"))), "a!StartingCSVNotFound"},
		{"dropped channel", input(twoHeads, op("a.v3"), sub("a", channel("fast"))), "a!CatalogContentDropped"},
		{"dropped package", input(twoHeads, op("b.v1", needs("a", anyVersion)), sub("a", channel("fast"))), "a!CatalogContentDropped"},
		{"dropped dependency", input(twoHeads, op("b.v1", needs("a", anyVersion)), sub("b")), "b!CatalogContentDropped"},
		{"dropped startingCSV", input(brokenBundle, sub("a", starting("a.v2"))), "a!CatalogContentDropped"},
		{"a failed Subscription's CSV still satisfies and binds", input(
			op("a.v1"), op("b.v1", needsAPI("X")), op("c.v1"), op("c.v2"),
			csv("a.v1", provides("X"), needs("c", "1.0.0")), csv("c.v1"),
			sub("a", at("a.v1"), channel("gone")), sub("b"), sub("c", at("c.v1")),
		), "[b] b.v1; a!ChannelNotFound; c~RequiredByDependant"},
	}
}

func requirementScenarios() []scenario {
	others := []spec{
		op("b.v1", provides("X"), label("l")), op("b.v2", provides("Y")),
		op("c.v1", provides("X"), provides("Z"), property("tier", `{"level":"1.5"}`)),
	}
	with := func(properties ...catalog.Property) resolve.Input {
		return input(op("a.v1", properties...), others, sub("a"))
	}
	return []scenario{
		{"package", with(needs("b", "<2.0.0")), "[a] +b.v1 a.v1"},
		{"API, across a gap", with(needsAPI("X")), "[a] +b.v1 a.v1"},
		{"label", with(needsLabel("l")), "[a] +b.v1 a.v1"},
		{"own requirement", with(needsAPI("X"), provides("X")), "[a] a.v1"},
		{"constraint package", with(constraint(packageJSON("b", anyVersion))), "[a] +b.v2 a.v1"},
		{"constraint gvk", with(constraint(gvkJSON("Z"))), "[a] +c.v1 a.v1"},
		{"all", with(constraint(compound("all", gvkJSON("X"), gvkJSON("Z")))), "[a] +c.v1 a.v1"},
		{"all is about one candidate", with(constraint(compound("all", gvkJSON("Y"), gvkJSON("Z")))), "a!DependencyNotFound"},
		{"any", with(constraint(compound("any", gvkJSON("None"), gvkJSON("Z")))), "[a] +c.v1 a.v1"},
		{"not narrows", with(constraint(compound("all", gvkJSON("X"), compound("not", packageJSON("b", anyVersion))))), "[a] +c.v1 a.v1"},
		{"not keeps nothing out", with(constraint(compound("not", gvkJSON("Z"))), needsAPI("Z")), "[a] +c.v1 a.v1"},
		{"cel", with(rule(`properties.exists(p, p.type == "tier" && semver_compare(p.value.level, "1.2.0") > 0)`)), "[a] +c.v1 a.v1"},
		{"cel error is false", with(rule(`properties[0].value.absent == 1`)), "a!DependencyNotFound"},
		{"failureMessage", with(constraint(`{"failureMessage":"needs a W","gvk":{"group":"x.io","version":"v1","kind":"W"}}`)), "a!DependencyNotFound"},
		{"nested failureMessage", with(constraint(compound("any", `{"failureMessage":"needs a d","package":{"packageName":"d","versionRange":"1.0.0"}}`))), "a!DependencyNotFound"},
		{"other API version", with(catalog.NewProperty(catalog.PropertyGVKRequired, catalog.GVK{Group: "x.io", Version: "v2", Kind: "X"})), "a!DependencyNotFound"},
		{"no fitting version", with(needs("b", ">2.0.0")), "a!DependencyNotFound"},
		{"no such package", with(needs("d", anyVersion)), "a!DependencyNotFound"},
		{"bad range", with(needs("b", "new")), "a!InvalidConstraint"},
		{"empty alternative in a range", with(needs("b", "9.0.0 || || 8.0.0")), "a!InvalidConstraint"},
		{"unknown field", with(constraint(`{"pkg":{}}`)), "a!InvalidConstraint"},
		{"empty constraint", with(constraint(compound("all", `{}`))), "a!InvalidConstraint"},
		{"oversized constraint", with(constraint(`{"failureMessage":"` + strings.Repeat("x", 131072) + `"}`)), "a!InvalidConstraint"},
		{"rule that does not compile", with(rule(`nothing == 1`)), "a!InvalidConstraint"},
		{"rule that is no bool", with(rule(`1 + 1`)), "a!InvalidConstraint"},
		{"malformed bundle fails only its users", input(
			op("a.v1", needs("bad", anyVersion)), op("bad.v1", provides("X"), constraint(`{}`)),
			op("b.v1", needsAPI("X")), op("good.v1", provides("X")), sub("a"), sub("b"),
		), "[b] +good.v1 b.v1; a!InvalidConstraint"},
		{"skipped entry is no dependency", input(op("a.v1", needs("b", "1.0.0")),
			op("b.v1"), op("b.v2").with(catalog.Edge{Skips: []string{"b.v1"}}), sub("a")), "a!DependencyNotFound"},
		{"cycle", input(op("a.v1", needs("b", anyVersion)), op("b.v1", needs("a", anyVersion)), sub("a")), "[a] +b.v1 a.v1"},
		{"nothing spare", input(op("a.v1", needsLabel("l"), needsAPI("X")),
			op("b.v1", label("l"), needs("d", anyVersion)), op("c.v1", label("l"), provides("X")), op("d.v1"), sub("a")), "[a] +c.v1 a.v1"},
		{"backtracking", input(op("a.v1", needs("b", anyVersion), needs("c", anyVersion)),
			op("b.v1"), op("b.v2", provides("X")), op("c.v1", provides("X")), sub("a")), "[a] +b.v1 +c.v1 a.v1"},
		{"dependencies that exclude each other", input(op("a.v1", needs("b", anyVersion), needs("c", anyVersion)),
			op("b.v1", provides("X")), op("c.v1", provides("X")), sub("a")), "a!OperatorConflict"},
		{"two ranges of one package", input(op("a.v1", needs("b", anyVersion), needs("c", "1.0.0")),
			op("b.v1", needs("c", "2.0.0")), op("c.v1"), op("c.v2"), sub("a")), "a!OperatorConflict"},
		{"versions fold", input(op("a.v1", needs("b", "1.0.0")), op("a.v2", needs("b", "2.0.0")), op("a.v3", withdrawn),
			op("a.v4", needsAPI("Y")), op("a.v5", needs("b", anyVersion)), op("a.v6", needs("b", anyVersion)),
			op("b.v1", needsAPI("X")), op("b.v2", needsAPI("X")), sub("a")), "a!DependencyNotFound"},
		{"long chain", input(chain(12, 2), sub("p0")), "p0!DependencyNotFound"},
	}
}

// chain returns packages that each require the next. The last is absent.
func chain(length, versions int) []spec {
	var specs []spec
	for i := range length {
		for v := range versions {
			specs = append(specs, op(fmt.Sprintf("p%d.v%d", i, v+1), needs(fmt.Sprint("p", i+1), anyVersion)))
		}
	}
	return specs
}

func preferenceScenarios() []scenario {
	a, b, c := op("a.v1", needsAPI("X")), op("b.v1", provides("X")), op("c.v1", provides("X"))
	return []scenario{
		{"installed provider", input(a, b, csv("z.v1", provides("X")), sub("a")), "[a] a.v1"},
		{"own catalog", input(a, c, priority(9, cat("high", b)), sub("a")), "[a] +c.v1 a.v1"},
		{"catalog of the dependant, not of the Subscription", input(op("a.v1", needs("d", anyVersion)), b,
			cat("other", op("d.v1", needsAPI("X")), c), sub("a")), "[a] +c.v1@other +d.v1@other a.v1"},
		{"priority", input(a, cat("ns/low", b), priority(1, cat("top", c)), sub("a")), "[a] +c.v1@top a.v1"},
		{"local catalog", input(a, cat("global", b), cat("ns/local", c), sub("a")), "[a] +c.v1@ns/local a.v1"},
		{"catalog name", input(a, cat("y", b), cat("x", c), sub("a")), "[a] +c.v1@x a.v1"},
		{"default channel", input(a, b.in("alpha"), op("b.v2"), c, sub("a")), "[a] +c.v1 a.v1"},
		{"package name", input(a, c, b, sub("a")), "[a] +b.v1 a.v1"},
		{"channel name", input(a, b.in("alpha"), op("b.v2", provides("X")).in("beta"), op("b.v3"), sub("a")), "[a] +b.v1:alpha a.v1"},
		{"subscribed provider", input(a, b, c, sub("a"), sub("c")), "[a c] c.v1 a.v1"},
	}
}

func unitScenarios() []scenario {
	x := provides("X")
	return []scenario{
		{"unrelated", input(op("a.v1"), op("b.v1"), sub("a"), sub("b"), sub("c")), "[a] a.v1; [b] b.v1; c!PackageNotFound"},
		{"shared potential provider", input(op("a.v1", needsAPI("X")), op("b.v1", needsAPI("Y")),
			op("p.v1", x), op("q.v1", provides("Y")), op("r.v1", x, provides("Y")), sub("a"), sub("b")), "[a] +p.v1 a.v1; [b] +q.v1 b.v1"},
		{"shared new dependency", input(op("a.v1", needsAPI("X")), op("b.v1", needsAPI("X")), op("p.v1", x), sub("a"), sub("b")), "[a b] +p.v1 a.v1 b.v1"},
		{"shared CSV without a Subscription", input(op("a.v1", needsAPI("X")), op("b.v1", needsAPI("X")), csv("p.v1", x), sub("a"), sub("b")), "[a] a.v1; [b] b.v1"},
		{"unchanged provider is tied", input(op("a.v1", needsAPI("X")), op("p.v1", x), csv("p.v1", x), sub("a"), sub("p", at("p.v1"))), "[a p] a.v1"},
		{"installed wins", input(op("a.v1", x), op("z.v1", x), csv("z.v1", x), sub("a"), sub("z", at("z.v1"))), "a!OperatorConflict"},
		{"installed wins, whatever its version", input(op("a.v1", x), op("z.v1", x), op("z.v2", x),
			csv("z.v1", x), sub("a"), sub("z", at("z.v1"))), "[z] z.v1>z.v2; a!OperatorConflict"},
		{"first name wins", input(op("a.v1", x), op("b.v1", x), op("b.v2", x), sub("b"), sub("a")), "[a] a.v1; b!OperatorConflict"},
		{"winner's dependency", input(op("a.v1", needs("p", anyVersion)), op("b.v1", needs("q", anyVersion)),
			op("p.v1", x), op("q.v1", x), sub("a"), sub("b")), "[a] +p.v1 a.v1; b!OperatorConflict"},
		{"both fit if one gives way", input(op("a.v1"), op("a.v2", x), op("b.v1", x), sub("a"), sub("b")), "[a] a.v1; [b] b.v1"},
		{"leftover CSV", input(op("a.v1"), op("a.v2"), csv("a.v1"), sub("a")), "a!OperatorConflict"},
		{"CSV without properties", input(op("a.v1"), op("a.v2"), resolve.Installed{Name: "a.v2", Version: semver.MustParse("2.0.0")}, sub("a")), "a!OperatorConflict"},
		{"dependant pins", input(op("a.v1"), op("p.v1"), op("p.v2"), csv("a.v1", needs("p", "<2.0.0")), csv("p.v1"),
			sub("a", at("a.v1")), sub("p", at("p.v1"))), "p~RequiredByDependant"},
		{"upgrade gives up a needed API", input(op("p.v1", x), op("p.v2"), csv("a.v1", needsAPI("X")), csv("p.v1", x), sub("p", at("p.v1"))), "p~RequiredByDependant"},
		{"API moves", input(op("p.v1", x), op("p.v2"), op("q.v1"), op("q.v2", x), csv("a.v1", needsAPI("X")), csv("p.v1", x), csv("q.v1"),
			sub("p", at("p.v1")), sub("q", at("q.v1"))), "[p q] p.v1>p.v2 q.v1>q.v2"},
		{"API moves with no dependant", input(op("p.v1", x), op("p.v2"), op("q.v1", x), csv("p.v1", x), sub("p", at("p.v1")), sub("q")), "[p q] p.v1>p.v2 q.v1"},
		{"upgrade conflicts", input(op("p.v1"), op("p.v2", x), csv("p.v1"), csv("q.v1", x), sub("p", at("p.v1"))), "p~OperatorConflict"},
		{"upgrades exclude each other", input(op("p.v1"), op("p.v2", x), op("q.v1"), op("q.v2", x), csv("p.v1"), csv("q.v1"),
			sub("p", at("p.v1")), sub("q", at("q.v1"))), "[p] p.v1>p.v2; q~OperatorConflict"},
		{"upgrade of a provider for a newcomer", input(op("a.v1", needs("p", "2.0.0")), op("p.v1"), op("p.v2"), csv("p.v1"),
			sub("a"), sub("p", at("p.v1"))), "[a p] p.v1>p.v2 a.v1"},
		{"provider is pinned by a third", input(op("a.v1", needs("p", "2.0.0")), op("p.v1"), op("p.v2"), csv("p.v1"), csv("c.v1", needs("p", "1.0.0")),
			sub("a"), sub("p", at("p.v1"))), "a!RequiredByDependant; p~RequiredByDependant"},
		{"provider is two hops away", input(op("a.v1", needs("p", "3.0.0")), op("p.v1"), op("p.v2"), op("p.v3"), csv("p.v1"),
			sub("a"), sub("p", at("p.v1"))), "[p] p.v1>p.v2; a!DependencyNotFound"},
		{"provider is too new", input(op("a.v1", needs("p", "1.0.0")), op("p.v1"), op("p.v2"), csv("p.v2"),
			sub("a"), sub("p", at("p.v2"))), "a!DependencyNotFound"},
		{"provider follows another channel", input(op("a.v1"), op("a.v2", needsAPI("X")), op("p.v1"), op("p.v2", x).in("fast"), csv("a.v1"), csv("p.v1"),
			sub("a", at("a.v1")), sub("p", at("p.v1"))), "a~DependencyNotFound"},
		{"provider uses another catalog", input(op("a.v1", needsAPI("X")), op("p.v1"), cat("other", op("p.v2", x)), sub("a"), sub("p")), "[p] p.v1; a!DependencyNotFound"},
		{"provider's Subscription fails", input(op("a.v1", needsAPI("X")), op("p.v1", x), sub("a"), sub("p", channel("fast"))), "a!ChannelNotFound; p!ChannelNotFound"},
		{"missing provider is installed", input(op("a.v1"), op("p.v1", x), csv("a.v1", needsAPI("X")), sub("a", at("a.v1"))), "[a] +p.v1"},
		{"missing provider of a lone CSV", input(op("p.v1", x), csv("a.v1", needsAPI("X"))), "[] +p.v1"},
		{"missing provider blocks no neighbour", input(op("a.v1"), op("b.v1"), csv("a.v1", needsAPI("X")), csv("c.v1", constraint(`{}`)),
			sub("a", at("a.v1")), sub("b")), "[b] b.v1; a!DependencyNotFound"},
		{"upgrade ends a lack", input(op("a.v1"), op("a.v2"), op("p.v1", x), csv("a.v1", needsAPI("X")), sub("a", at("a.v1"))), "[a] a.v1>a.v2"},
		{"installed conflict blocks no neighbour", input(op("b.v1", needsAPI("X")), csv("p.v1", x), csv("q.v1", x), sub("b")), "[b] b.v1"},
	}
}

func unreadScenarios() []scenario {
	loading := resolve.Catalog{Key: key("loading")}
	down := resolve.Catalog{Key: key("down"), Problem: finding.New(finding.ImagePullFailed, "", "connection refused")}
	a, p := op("a.v2", needsAPI("X")), op("p.v1", provides("X"))
	return []scenario{
		{"unused", input(op("a.v1"), loading, down, sub("a")), "[a] a.v1"},
		{"subscribed", input(op("a.v1"), loading, down, sub("a"), sub("b", from("loading")), sub("c", from("down"))), "[a] a.v1; b!CatalogLoading; c!CatalogUnavailable"},
		{"behind the own catalog", input(a, p, priority(9, down), sub("a")), "[a] +p.v1 a.v2"},
		{"behind the provider", input(a, cat("able", p), down, sub("a")), "[a] +p.v1@able a.v2"},
		{"ahead of the provider", input(a, cat("other", p), down, sub("a")), "a!CatalogUnavailable"},
		{"nothing found, and no fallback", input(op("a.v1"), a, op("b.v1"), loading, sub("a"), sub("b")), "[b] b.v1; a!CatalogLoading"},
		{"installed provider", input(a, csv("p.v1", provides("X")), loading, sub("a")), "[a] a.v2"},
		{"upgrade", input(op("a.v1"), a, csv("a.v1"), loading, sub("a", at("a.v1"))), "a!CatalogLoading"},
		{"upgrade that gives up an API", input(p, op("p.v2"), csv("p.v1", provides("X")), csv("a.v1", needsAPI("X")), loading, sub("p", at("p.v1"))), "p!CatalogLoading"},
		{"missing provider", input(op("a.v1"), csv("a.v1", needsAPI("X")), loading, sub("a", at("a.v1"))), "a!CatalogLoading"},
		{"dependant of one that waits", input(a, op("b.v1"), op("b.v2", needs("a", anyVersion)), loading, sub("a"), sub("b")), "a!CatalogLoading; b!CatalogLoading"},
		{"dependant of a Subscription to it", input(op("b.v1"), op("b.v2", needs("a", anyVersion)), loading, sub("a", from("loading")), sub("b")), "a!CatalogLoading; b!CatalogLoading"},
		{"a neighbour's own catalog has the provider", input(a, cat("other", op("b.v1", needsAPI("X")), p), down,
			sub("a"), sub("b", from("other"))), "[b] +p.v1@other b.v1@other; a!CatalogUnavailable"},
		{"it could not help", input(op("a.v1", needs("p", "2.0.0")), csv("p.v1"), loading, sub("a")), "a!DependencyNotFound"},
	}
}

// TestScenarios checks each outcome, and its wording against testdata/messages.txt.
func TestScenarios(t *testing.T) {
	var wording strings.Builder
	for _, set := range []struct {
		name      string
		scenarios []scenario
	}{
		{"candidates", candidateScenarios()}, {"lookup", lookupScenarios()}, {"requirements", requirementScenarios()},
		{"preference", preferenceScenarios()}, {"units", unitScenarios()}, {"unread catalog", unreadScenarios()}, {"versions", versionScenarios()},
	} {
		for _, s := range set.scenarios {
			result := resolve.Resolve(s.in)
			if got := summary(result); got != s.want {
				t.Errorf("%s: %s: got %q, want %q\n%s", set.name, s.name, got, s.want, messages(result))
			}
			if text := messages(result); text != "" {
				fmt.Fprintf(&wording, "# %s: %s\n%s\n\n", set.name, s.name, text)
			}
		}
	}

	const golden = "testdata/messages.txt"
	if *update {
		if err := os.WriteFile(golden, []byte(wording.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), wording.String()); diff != "" {
		t.Errorf("messages differ; if they are right, run with -update (-want +got):\n%s", diff)
	}
}

func TestRequiredBy(t *testing.T) {
	result := resolve.Resolve(input(op("a.v1", needsAPI("X"), needs("p", anyVersion)), op("p.v1", provides("X"), needsAPI("X")),
		csv("z.v1", needsAPI("X")), sub("a")))
	if got := summary(result); got != "[a] +p.v1 a.v1" {
		t.Fatalf("got %q", got)
	}
	changes := result.Units[0].Changes
	if !slices.Equal(changes[0].RequiredBy, []string{"a.v1", "z.v1"}) || changes[1].RequiredBy != nil {
		t.Errorf("p.v1 is required by %v and a.v1 by %v", changes[0].RequiredBy, changes[1].RequiredBy)
	}
}

func TestPrevented(t *testing.T) {
	for code, want := range map[finding.Code]bool{
		finding.CatalogLoading: true, finding.CatalogUnavailable: true, finding.CatalogContentDropped: true,
		finding.InvalidConstraint: true, finding.ResolutionTooComplex: true,
		finding.CatalogNotFound: false, finding.ChannelNotFound: false, finding.DependencyNotFound: false, finding.OperatorConflict: false,
	} {
		if got := resolve.Prevented(code); got != want {
			t.Errorf("Prevented(%s) = %v", code, got)
		}
	}
}
