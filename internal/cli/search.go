package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/cli/kube"
)

// maxSummary keeps a row of search results on one line.
const maxSummary = 60

// packageSummary is a package as search prints it. Version is the head of the default channel.
type packageSummary struct {
	Name             string `json:"name"`
	Version          string `json:"version"`
	DefaultChannel   string `json:"defaultChannel"`
	Catalog          string `json:"catalog"`
	CatalogNamespace string `json:"catalogNamespace"`
	DisplayName      string `json:"displayName,omitempty"`
	Provider         string `json:"provider,omitempty"`
	Summary          string `json:"summary,omitempty"`
	Deprecation      string `json:"deprecation,omitempty"`
}

func (a *app) searchCommand() *cobra.Command {
	var w wish
	cmd := &cobra.Command{
		Use:   "search [WORD...]",
		Short: "Find packages in the catalogs",
		Long:  "Search lists the packages that have every WORD in their name, display name,\nsummary, provider, keywords or kinds. Case does not matter.",
		Example: `  davit search
  davit search kafka
  davit search --catalog examples -o json`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.connected(func(ctx context.Context, words []string) error { return a.search(ctx, w, words) }),
	}
	a.namespaceFlag(cmd, "namespace whose catalogs to search, besides the global ones")
	a.allNamespacesFlag(cmd)
	a.catalogFlag(cmd, &w, "search only this catalog")
	a.outputFlag(cmd)
	return cmd
}

func (a *app) catalogFlag(cmd *cobra.Command, w *wish, usage string) {
	cmd.Flags().StringVar(&w.catalog, "catalog", "", usage+", as `[NAMESPACE/]NAME`")
	completeFlag(cmd, "catalog", a.completer(a.catalogNames))
}

func (a *app) channelFlag(cmd *cobra.Command, w *wish, usage string) {
	cmd.Flags().StringVar(&w.channel, "channel", "", usage)
	completeFlag(cmd, "channel", a.completer(a.channelNames))
}

func (a *app) search(ctx context.Context, w wish, words []string) error {
	all, err := a.client.Packages.List(ctx, kube.Query{Namespace: a.scope()})
	if err != nil {
		return err
	}
	offers := slices.DeleteFunc(slices.Clone(all), func(o *offer) bool { return !w.allowsCatalog(catalogOf(o)) })
	if len(offers) == 0 && len(all) > 0 {
		return refusal("no catalog %s offers packages here; these do: %s", w.catalog, nearest(w.catalog, catalogsOf(all)))
	}
	found := collect(matching(offers, words), summarize)
	switch {
	case len(all) == 0:
		a.say("No catalog offers any package. See `davit catalog list`, or add one with `davit catalog add`.")
	case len(found) == 0:
		a.say("No package matches. The nearest names are: %s", nearest(strings.Join(words, "-"), names(offers)))
	}
	return a.result(list[packageSummary]{found}, func(p *page) {
		rows := [][]string{{"PACKAGE", "VERSION", "CHANNEL", "CATALOG", "SUMMARY"}}
		for _, s := range found {
			summary := cmp.Or(s.Summary, s.DisplayName)
			if s.Deprecation != "" {
				summary = "(deprecated) " + summary
			}
			rows = append(rows, []string{s.Name, s.Version, s.DefaultChannel, s.CatalogNamespace + "/" + s.Catalog, shorten(summary, maxSummary)})
		}
		p.listing(rows)
	})
}

// matching returns the offers that have all words, sorted by name.
func matching(offers []*offer, words []string) []*offer {
	out := slices.DeleteFunc(slices.Clone(offers), func(o *offer) bool {
		s, head := summarize(o), headOf(o)
		fields := append([]string{s.Name, s.DisplayName, s.Summary, s.Provider}, head.Keywords...)
		for _, api := range head.CustomResourceDefinitions.Owned {
			fields = append(fields, api.Kind)
		}
		text := strings.ToLower(strings.Join(fields, "\n"))
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, strings.ToLower(word)) })
	})
	slices.SortFunc(out, func(x, y *offer) int {
		return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(catalogOf(x).String(), catalogOf(y).String()))
	})
	return out
}

func summarize(o *offer) packageSummary {
	head := headOf(o)
	return packageSummary{
		Name:             o.Name,
		Version:          head.Version,
		DefaultChannel:   o.Status.DefaultChannel,
		Catalog:          o.Status.CatalogSource,
		CatalogNamespace: o.Status.CatalogSourceNamespace,
		DisplayName:      head.DisplayName,
		Provider:         o.Status.Provider.Name,
		Summary:          strings.Join(strings.Fields(cmp.Or(head.Annotations["description"], firstParagraph(head.Description))), " "),
		Deprecation:      deprecation(o.Status.Deprecation),
	}
}

// firstParagraph returns the first prose of a Markdown text.
func firstParagraph(text string) string {
	var out []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			out = append(out, line)
		} else if len(out) > 0 {
			break
		}
	}
	return strings.Join(out, " ")
}

func shorten(s string, limit int) string {
	if runes := []rune(s); len(runes) > limit {
		return string(runes[:limit-3]) + "..."
	}
	return s
}
