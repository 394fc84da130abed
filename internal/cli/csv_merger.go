package cli

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/compose"
	"github.com/davit/davit/internal/finding"
)

// mergerComponent is one for which the hyperconverged operator's csv-merger has flags.
type mergerComponent struct {
	name, role string
	// always marks those that every release of it requires, and optional those that may be empty.
	always, optional bool
}

var mergerComponents = []mergerComponent{
	{name: "cna", role: "network", always: true},
	{name: "virt", role: "compute", always: true},
	{name: "ssp", role: "schedule", always: true},
	{name: "cdi", role: "storage", always: true},
	{name: "nmo", role: "nmo"},
	{name: "hpp", role: "storage", always: true},
	{name: "aaq", role: "quota-management"},
	{name: "migration-operator", role: "migration", optional: true},
	{name: "inflight-operations", role: "inflightoperations", optional: true},
	{name: "autopilot", role: "autopilot"},
	{name: "vm-file-restore-operator", role: "vm-file-restore", optional: true},
}

// mergerOwn matches the flags by which csv-merger filled in its built-in Deployments.
var mergerOwn = regexp.MustCompile(`^([a-z0-9-]+-(image-name|version)|([a-z0-9-]+-)?machinetype|smbios|smbios-file)$`)

const flagDNSPolicy = "deploy-k8s-dns-networkpolicy"

// mergerFlags keep the command line of csv-merger working.
type mergerFlags struct {
	// csvs go with mergerComponents.
	csvs       []textFlag
	appVersion string
	// idle are flags that were given and have no effect.
	idle []string
}

func (f *mergerFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.appVersion, "hco-kv-io-version", "", "`value` of the label app.kubernetes.io/version (default the CSV's)")
	alias(flags, "operator-image-name", flags.Lookup(compose.FlagOperatorImage))
	flags.Bool(flagDNSPolicy, false, "")
	flags.Lookup(flagDNSPolicy).Hidden = true
	f.csvs = make([]textFlag, len(mergerComponents))
	for i, c := range mergerComponents {
		name := c.name + "-csv"
		f.csvs[i].add(cmd, name, "")
		flags.Lookup(name).Hidden, flags.Lookup(name+"-file").Hidden = true, true
	}
}

// acceptOwn lets the flags of mergerOwn pass, where the base's settings give them no meaning.
func (f *mergerFlags) acceptOwn(cmd *cobra.Command) func(args []string) {
	return func(args []string) {
		for _, arg := range args {
			name, _, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
			if strings.HasPrefix(arg, "--") && mergerOwn.MatchString(name) && cmd.Flags().Lookup(name) == nil {
				cmd.Flags().String(name, "", "")
				f.idle = append(f.idle, "--"+name)
			}
		}
	}
}

func (f *mergerFlags) check() error {
	return cmp.Or(collect(f.csvs, func(t textFlag) error { return t.check() })...)
}

// given returns the indexes of the components whose flag is on the command line.
func (f *mergerFlags) given(cmd *cobra.Command) (indexes []int) {
	for i, t := range f.csvs {
		if cmd.Flags().Changed(t.name) || cmd.Flags().Changed(t.name+"-file") {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// explain tells of the flags without effect, and applies the others.
func (f *mergerFlags) explain(cmd *cobra.Command, t *terminal, o *compose.MergeOptions) {
	if len(f.idle) > 0 {
		t.report("warning: ", refusal("davit has no built-in Deployments, so these flags have no effect: %s", strings.Join(f.idle, ", ")).
			WithRemedy("map them to variables in the %s of --base", compose.SettingsFile))
	}
	if cmd.Flags().Changed(flagDNSPolicy) {
		t.report("warning: ", refusal("davit has no built-in NetworkPolicies, so --%s has no effect", flagDNSPolicy).WithRemedy("put the policy among the manifests of --base"))
	}
	if o.AppVersion = f.appVersion; f.appVersion != "" {
		o.PartOf = cmp.Or(o.PartOf, "hyperconverged-cluster")
	}
}

func (f *mergerFlags) components(cmd *cobra.Command, t *terminal) (components []compose.Component, faults []*finding.Finding) {
	given := f.given(cmd)
	var absent []string
	for i, c := range mergerComponents {
		if !slices.Contains(given, i) {
			if c.always && len(given) > 0 {
				absent = append(absent, "--"+f.csvs[i].name)
			}
			continue
		}
		origin, data, err := f.csvs[i].read()
		source := &compose.Source{Name: c.name, Origin: origin}
		if err == nil {
			err = source.AddStream(origin, data)
		}
		switch {
		case err != nil:
			faults = append(faults, componentFault(c.name, err))
		case source.Empty() && c.optional:
			t.say("warning: component %s: %s is empty, so it is left out", c.name, origin)
		default:
			components = append(components, compose.Component{Source: source, Role: c.role})
		}
	}
	if len(absent) > 0 {
		t.report("warning: ", refusal("csv-merger would also require %s", strings.Join(absent, ", ")).
			WithRemedy("to have a missing component stop the merge, list it under `components` in the %s of --base", compose.SettingsFile))
	}
	return components, faults
}
