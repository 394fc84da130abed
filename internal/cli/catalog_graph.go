package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/catalogtools/draw"
)

// catalogGraphCommand is also opm's render-graph, which differs in its default format.
func (a *app) catalogGraphCommand(name, format string) *cobra.Command {
	var filter draw.Filter
	cmd := &cobra.Command{
		Use:   name + " REF...",
		Short: "Draw the upgrade graph, with stranded versions marked",
		Long:  "Graph shows what each version of each channel upgrades to.\n\n" + catalogRefHelp,
		Example: `  davit catalog graph ./catalog -p shop
  davit catalog graph ./operators -o mermaid`,
		Args:   catalogRefs,
		Hidden: format == formatMermaid,
	}
	a.newCatalogTool(cmd, func(ctx context.Context, t *catalogTool, args []string) error {
		c, err := t.reader.Read(ctx, args...)
		if err != nil {
			return err
		}
		for _, p := range c.Problems {
			if filter.Package == "" || p.Package == "" || p.Package == filter.Package {
				t.report("warning: ", p.Finding)
			}
		}
		channels, err := draw.Channels(c, filter)
		if err != nil {
			return err
		}
		switch format {
		case formatJSON, formatYAML:
			t.output = format
			return t.result(list[draw.Channel]{channels}, nil)
		case formatMermaid:
			_, err = io.WriteString(t.out, draw.Mermaid(channels))
		default:
			_, err = io.WriteString(t.out, draw.Text(channels))
		}
		return err
	})
	choiceFlag(cmd, &format, "output", "o", "format of the result", "text", formatMermaid, formatJSON, formatYAML)
	cmd.Flags().StringVarP(&filter.Package, "package-name", "p", "", "draw only this package")
	cmd.Flags().StringVarP(&filter.Channel, "channel", "c", "", "draw only this channel")
	cmd.Flags().StringVar(&filter.Minimum, "minimum-edge", "", "draw only this `bundle` and the later ones of its package")
	a.acceptIdleFlags(cmd, idleFlag{name: "draw-v0-semantics", why: "the hops are always those that OLM v0 and davit take", isSwitch: true})
	return cmd
}
