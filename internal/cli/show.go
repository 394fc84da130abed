package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	packages "github.com/davit/davit/api/packages/v1"
)

// packageDetail is a package as show prints it.
type packageDetail struct {
	packageSummary

	Channels []channelDetail `json:"channels"`
	Head     headDetail      `json:"head"`
}

type channelDetail struct {
	Name string `json:"name"`
	// Version is that of the head.
	Version     string          `json:"version"`
	Deprecation string          `json:"deprecation,omitempty"`
	Versions    []versionDetail `json:"versions"`
}

type versionDetail struct {
	Version     string `json:"version"`
	CSV         string `json:"csv"`
	Deprecation string `json:"deprecation,omitempty"`
}

// headDetail describes the head of the channel that was asked for.
type headDetail struct {
	Channel        string   `json:"channel"`
	Version        string   `json:"version"`
	CSV            string   `json:"csv"`
	InstallModes   []string `json:"installModes,omitempty"`
	MinKubeVersion string   `json:"minKubeVersion,omitempty"`
	ProvidedAPIs   []api    `json:"providedAPIs,omitempty"`
	RequiredAPIs   []api    `json:"requiredAPIs,omitempty"`
	Images         []string `json:"images,omitempty"`
	Description    string   `json:"description,omitempty"`
}

type api struct {
	Group   string `json:"group"`
	Version string `json:"version"`
	Kind    string `json:"kind"`
}

func (a api) String() string { return a.Kind + " (" + a.Group + "/" + a.Version + ")" }

func (a *app) showCommand() *cobra.Command {
	var w wish
	cmd := &cobra.Command{
		Use:   "show PACKAGE",
		Short: "Describe a package, its channels and its versions",
		Example: `  davit show shop
  davit show shop --channel next -o yaml`,
		Args:              arguments("PACKAGE"),
		ValidArgsFunction: a.firstArgument(a.packageNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			w.pkg = args[0]
			c, note, err := a.choose(ctx, a.scope(), w)
			if err != nil {
				return err
			}
			a.note(note)
			d := detail(c)
			return a.result(d, d.describe)
		}),
	}
	a.namespaceFlag(cmd, "namespace whose catalogs to look in, besides the global ones")
	a.catalogFlag(cmd, &w, "catalog to look in")
	a.channelFlag(cmd, &w, "channel whose head to describe (default: the package's own default)")
	a.outputFlag(cmd)
	return cmd
}

func headOf(o *offer) packages.CSVDescription {
	if channels := orderedChannels(o); len(channels) > 0 {
		return channels[0].CurrentCSVDesc
	}
	return packages.CSVDescription{}
}

func deprecation(d *packages.Deprecation) string {
	if d == nil {
		return ""
	}
	return strings.TrimSpace(d.Message)
}

func detail(c choice) packageDetail {
	head := c.channel.CurrentCSVDesc
	d := packageDetail{packageSummary: summarize(c.offer), Head: headDetail{
		Channel:        c.channel.Name,
		Version:        head.Version,
		CSV:            c.channel.CurrentCSV,
		MinKubeVersion: head.MinKubeVersion,
		ProvidedAPIs:   apis(head.CustomResourceDefinitions.Owned, head.APIServiceDefinitions.Owned),
		RequiredAPIs:   apis(head.CustomResourceDefinitions.Required, head.APIServiceDefinitions.Required),
		Images:         head.RelatedImages,
		Description:    head.Description,
	}}
	for _, mode := range head.InstallModes {
		if mode.Supported {
			d.Head.InstallModes = append(d.Head.InstallModes, string(mode.Type))
		}
	}
	d.Channels = collect(orderedChannels(c.offer), func(ch *packages.PackageChannel) channelDetail {
		versions := collect(ch.Entries, func(e packages.ChannelEntry) versionDetail {
			return versionDetail{e.Version, e.Name, deprecation(e.Deprecation)}
		})
		return channelDetail{ch.Name, ch.CurrentCSVDesc.Version, deprecation(ch.Deprecation), versions}
	})
	return d
}

func apis(crds, services []packages.API) []api {
	return collect(slices.Concat(crds, services), func(a packages.API) api {
		if a.Group == "" {
			_, a.Group, _ = strings.Cut(a.Name, ".")
		}
		return api{a.Group, a.Version, a.Kind}
	})
}

func (d packageDetail) describe(p *page) {
	var rows [][]string
	field := func(label string, values ...string) {
		for _, v := range values {
			if v != "" {
				rows = append(rows, []string{label, v})
				label = ""
			}
		}
	}
	field("Package:", d.Name)
	field("Display name:", d.DisplayName)
	field("Deprecated:", d.Deprecation)
	field("Provider:", d.Provider)
	field("Catalog:", d.CatalogNamespace+"/"+d.Catalog)
	field("Version:", d.Head.Version+", the head of channel "+d.Head.Channel)
	field("Install modes:", strings.Join(d.Head.InstallModes, ", "))
	field("Min. Kubernetes:", d.Head.MinKubeVersion)
	field("Provides:", collect(d.Head.ProvidedAPIs, api.String)...)
	field("Requires:", collect(d.Head.RequiredAPIs, api.String)...)
	field("Images:", d.Head.Images...)
	p.table(rows)

	rows = [][]string{{"CHANNEL", "HEAD", "VERSIONS"}}
	for _, c := range d.Channels {
		name := c.Name
		if name == d.DefaultChannel {
			name += " (default)"
		}
		versions := collect(c.Versions, func(v versionDetail) string { return marked(v.Version, v.Deprecation) })
		for chunk := range slices.Chunk(versions, 8) {
			rows = append(rows, []string{marked(name, c.Deprecation), c.Version, strings.Join(chunk, ", ")})
			name, c = "", channelDetail{}
		}
	}
	p.line("")
	p.table(rows)

	if text := strings.TrimSpace(d.Head.Description); text != "" {
		p.line("")
		for line := range strings.Lines(text) {
			p.line("%s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
	}
}

func marked(name, deprecation string) string {
	if deprecation != "" {
		return name + " (deprecated)"
	}
	return name
}
