package resolve

import (
	"fmt"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// explainMissingEdge tells why a Subscription without candidates is behind the
// head of its channel. It returns nil if it is not.
func (ns *namespace) explainMissingEdge(sub *subscription) *finding.Finding {
	from := sub.installed.Name
	// With no channel named, others than the one that it is on are no news.
	channel := sub.channels[0]
	if on := channelsWith(sub.channels, from); len(on) > 0 {
		channel = on[0]
	}
	head := channel.Head().Bundle
	if head.Name == from || head.Version.LTE(sub.version) {
		return nil
	}
	f := finding.New(finding.NoUpgradeEdge, ns.ref(sub),
		"channel %s has the newer %s, but no upgrade edge (replaces, skips or skipRange) leads on from %s",
		channel.Name, head.Name, from)
	if stranded := filter(channel.Entries, sub.hasEdgeTo); len(stranded) > 0 {
		f.Message += fmt.Sprintf(" except to %s, which is skipped or off the replaces chain", stranded[0].Bundle.Name)
	}
	detours := filter(defaultFirst(sub.home.Index.Package(sub.Package)), func(c *catalog.Channel) bool {
		return len(sub.eligible(c)) > 0
	})
	if len(detours) > 0 {
		f.Message += "; there is one in channel " + finding.List(channelNames(detours))
		return f.WithRemedy("set spec.channel to %s until the operator has moved on", detours[0].Name)
	}
	return f.WithRemedy("have the catalog add %s to the skips of %s; or, to jump on purpose, "+
		"delete the Subscription and CSV %s and subscribe again, which keeps CRDs and custom resources", from, head.Name, from)
}
