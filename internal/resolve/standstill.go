package resolve

import (
	"fmt"
	"slices"

	"github.com/blang/semver/v4"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/policy"
)

// explainStandstill tells why an installed operator has no candidates. The
// outcome is empty if there is nothing newer.
func (ns *namespace) explainStandstill(sub *subscription) Outcome {
	switch {
	case sub.Move != "":
		return Outcome{Failure: ns.explainNoMove(sub)}
	case !sub.contented():
		return Outcome{Failure: ns.explainOutOfRange(sub)}
	}
	// With no channel named, others than the one that it is on are no news.
	channel := sub.channels[0]
	if on := channelsWith(sub.channels, sub.installed.Name); len(on) > 0 {
		channel = on[0]
	}
	ahead := filter(channel.Order, func(e *catalog.Entry) bool { return sub.newer(e) || sub.hasEdgeTo(e) })
	if channel.Head().Bundle.Name == sub.installed.Name || len(ahead) == 0 {
		return Outcome{}
	}
	if wanted := filter(sub.wanted(channel), sub.newer); len(wanted) > 0 {
		return Outcome{Held: ns.explainMissingEdge(sub, channel, wanted[0].Bundle)}
	}
	if rejected := filter(ahead, sub.inRange); len(rejected) > 0 {
		return Outcome{Held: sub.rejection(rejected[0])}
	}
	return Outcome{Held: finding.New(finding.HeldByRange, ns.ref(sub), "channel %s has the newer %s, which is outside the range %q",
		channel.Name, ahead[0].Bundle.Name, sub.Range).WithRemedy("to upgrade, change the annotation %s", davit.AnnotationVersion)}
}

func (ns *namespace) explainMissingEdge(sub *subscription, channel *catalog.Channel, to *catalog.Bundle) *finding.Finding {
	from := sub.installed.Name
	f := finding.New(finding.NoUpgradeEdge, ns.ref(sub),
		"channel %s has the newer %s, but no upgrade edge (replaces, skips or skipRange) leads on from %s",
		channel.Name, to.Name, from)
	switch stranded := filter(channel.Entries, sub.hasEdgeTo); {
	case len(stranded) == 0:
	case !sub.inRange(stranded[0]):
		f.Message += fmt.Sprintf(" except to %s, which is outside the range %q", stranded[0].Bundle.Name, sub.Range)
	case sub.rejection(stranded[0]) != nil:
		f.Message += fmt.Sprintf(" except to %s, which was rolled back", stranded[0].Bundle.Name)
	default:
		f.Message += fmt.Sprintf(" except to %s, which is skipped or off the replaces chain", stranded[0].Bundle.Name)
	}
	detours := filter(defaultFirst(sub.home.Index.Package(sub.Package)), func(c *catalog.Channel) bool {
		return len(sub.eligible(c)) > 0
	})
	if len(detours) > 0 {
		f.Message += "; there is one in channel " + finding.List(channelNames(detours))
		return f.WithRemedy("set spec.channel to %s until the operator has moved on", detours[0].Name)
	}
	return f.WithRemedy("have the catalog add %s to the skips of %s; or, %s", from, to.Name, ns.moveRemedy(sub, "", to.Version))
}

// moveRemedy says how to reach a version without an edge. channel is empty if it stays.
func (ns *namespace) moveRemedy(sub *subscription, channel string, to semver.Version) string {
	command, edit := fmt.Sprintf("davit upgrade %s -n %s", sub.Package, ns.name), ""
	if channel != "" {
		command, edit = command+" --channel "+channel, "spec.channel "+channel+" and "
	}
	return fmt.Sprintf("to make the jump on purpose, run `%s --to %s --move`, or give Subscription %s %sthe annotation %s: %s",
		command, to, sub.Name, edit, davit.AnnotationMove, policy.MoveText(sub.version, to))
}

func (ns *namespace) explainOutOfRange(sub *subscription) *finding.Finding {
	outside := finding.New(finding.VersionOutOfRange, ns.ref(sub), "has %s installed, which is outside the range %q", sub.installed.Name, sub.Range)
	older := filter(sub.History, func(v semver.Version) bool { return v.LT(sub.version) && sub.Range.Allows(v) })
	for _, channel := range sub.channels {
		for _, e := range sub.wanted(channel) {
			if sub.newer(e) {
				return because(outside.Object, outside.Message, withoutObject(ns.explainMissingEdge(sub, channel, e.Bundle)))
			}
			older = append(older, e.Bundle.Version)
		}
		if rejected := filter(channel.Entries, sub.inRange); len(rejected) > 0 && len(older) == 0 {
			return because(outside.Object, outside.Message, sub.rejection(rejected[0]))
		}
	}
	if len(older) == 0 {
		return ns.explainNoVersion(sub, davit.AnnotationVersion, sub.Range.String(), sub.inRange)
	}
	outside.Message += ", and a range does not downgrade"
	return outside.WithRemedy("change the annotation %s; or, %s", davit.AnnotationVersion, ns.moveRemedy(sub, "", slices.MaxFunc(older, semver.Version.Compare)))
}

func withoutObject(f *finding.Finding) *finding.Finding {
	f.Object = ""
	return f
}

func (ns *namespace) explainNoMove(sub *subscription) *finding.Finding {
	for _, channel := range sub.channels {
		if found := filter(channel.Entries, sub.movesTo); len(found) > 0 {
			return finding.New(finding.VersionOutOfRange, ns.ref(sub), "is to move to %s, which is outside the range %q", found[0].Bundle.Name, sub.Range).
				WithRemedy("change the annotation %s or %s", davit.AnnotationVersion, davit.AnnotationMove)
		}
	}
	return ns.explainNoVersion(sub, davit.AnnotationMove, string(sub.Move), sub.movesTo)
}

// explainNoStart tells why the range leaves a new Subscription nothing to install.
func (ns *namespace) explainNoStart(sub *subscription) *finding.Finding {
	if sub.StartingCSV != "" {
		return finding.New(finding.VersionOutOfRange, ns.ref(sub), "starts at %s (spec.startingCSV), which is outside the range %q", sub.StartingCSV, sub.Range).
			WithRemedy("remove spec.startingCSV, or change the annotation %s", davit.AnnotationVersion)
	}
	return ns.explainNoVersion(sub, davit.AnnotationVersion, sub.Range.String(), sub.inRange)
}

// explainNoVersion tells what there is instead of the version that an annotation asks for.
func (ns *namespace) explainNoVersion(sub *subscription, annotation, asked string, fits func(*catalog.Entry) bool) *finding.Finding {
	var versions []string
	for _, channel := range sub.channels {
		versions = append(versions, project(channel.Entries, func(e *catalog.Entry) string { return e.Bundle.Version.String() })...)
	}
	f := finding.New(finding.VersionNotFound, ns.ref(sub), "no version of package %s in channel %s fits %q (%s); nearest versions: %s",
		sub.Package, finding.List(channelNames(sub.channels)), clip(asked), annotation, nearest(asked, versions))
	others := filter(defaultFirst(sub.home.Index.Package(sub.Package)), func(c *catalog.Channel) bool { return slices.ContainsFunc(c.Entries, fits) })
	if len(others) > 0 {
		f.Message += "; there is one in channel " + finding.List(channelNames(others))
		return f.WithRemedy("set spec.channel to %s, or change that annotation", others[0].Name)
	}
	return f.WithRemedy("change that annotation")
}
