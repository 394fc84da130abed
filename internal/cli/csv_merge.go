package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/compose"
	"github.com/davit/davit/internal/finding"
)

const (
	modeCSV      = "CSV"
	modeCRDs     = "CRDs"
	modePolicies = "NPs"
)

type mergeRun struct {
	*csvRun
	options                             compose.MergeOptions
	mode, visible, crdsDir, gatherImage string
	uniqueVersion                       bool
	env, set                            []string
	overrides                           textFlag
	merger                              mergerFlags
}

func (a *app) mergeCommand() *cobra.Command {
	m := &mergeRun{csvRun: &csvRun{app: a}, mode: modeCSV}
	cmd := &cobra.Command{
		Use:   "merge [NAME=]SOURCE...",
		Short: "Make one CSV or bundle from several operators",
		Long: `Make one operator from many components.

A SOURCE is a generator's output, plain manifests, a bundle, or an image with a
bundle or with manifests in ` + compose.ImageDir + `. It is a file, a
directory, an image's reference, or - for stdin. Images are read, never run.

Whatever is left out is named on stderr, and a conflict stops the merge. The
flags of csv-merger, such as --cdi-csv-file, work too.`,
		Example: `  # Write a bundle
  davit csv merge --package platform --csv-version 2.0.0 --output-dir bundle \
    storage=cdi.yaml network/release.yaml queue=example.com/queue-bundle:v1.4.0

  # Print a CSV on a base, giving a flag to a component that is an image
  davit csv merge --base deploy/ --csv-version 2.0.0 --replaces-csv-version 1.9.0 \
    cdi=example.com/cdi-operator:v1.13.0 --set cdi:controller-image=example.com/cdi-controller:v1.13.0`,
	}
	cmd.RunE = m.run(func(early earlyFlags) []string { return m.bases(early.base) }, m.merge)
	m.addFlags(cmd)
	m.beforeParse, m.afterParse = m.merger.acceptOwn(cmd), m.checkFlags
	flags, o := cmd.Flags(), &m.options
	flags.StringVar(&m.base, "base", "", "`source` that gives the merged CSV its name and text, and comes first in it")
	flags.StringVar(&m.release.Replaces, "replaces-csv-version", "", "`version` or name of the CSV that it replaces")
	flags.BoolVar(&m.uniqueVersion, "enable-unique-version", false, "let every lower version upgrade straight to it")
	flags.StringArrayVar(&m.set, "set", nil, "give a component a generator's flag, as `NAME:FLAG=VALUE`")
	flags.StringVar(&m.crdsDir, "crds-dir", "", "`directory` with the CRDs of components whose CSV comes alone")
	flags.StringSliceVar(&o.SharedGroups, "share-group", nil, "API `group` in which several components may have CRDs")
	flags.StringSliceVar(&o.SharedAccounts, "share-account", nil, "service `account` that several components may use")
	flags.StringVar(&o.PartOf, "part-of", "", "`value` of the label app.kubernetes.io/part-of (default the package)")
	flags.StringVar(&o.WebhookImage, "webhook-image-name", "", "`image` of the base's Deployments for webhooks")
	flags.StringArrayVar(&m.env, "env-var", nil, "variable for the base's operator, as `KEY=VALUE`")
	flags.StringVar(&o.CRDDisplay, "crd-display", "", "display `name` of the base's first CRD")
	flags.StringVar(&m.visible, "visible-crds-list", "", "`names` of the CRDs that consoles show, with commas")
	flags.StringVar(&m.gatherImage, "mg-image", "", "must-gather `image`")
	flags.BoolVar(&o.IgnoreRelatedImages, "ignore-component-related-image", false, "leave out the components' relatedImages")
	m.overrides.add(cmd, "csv-overrides", "partial CSV to lay over the result, in `YAML`")
	choiceFlag(cmd, &m.mode, "output-mode", "", "print the CSV, the base's CRDs, or all NetworkPolicies", modeCSV, modeCRDs, modePolicies)
	m.merger.add(cmd)
	return cmd
}

func (m *mergeRun) bases(base string) []string {
	switch {
	case base != "":
		return []string{base}
	case m.shipped():
		return []string{shippedDir()}
	}
	return nil
}

func (m *mergeRun) checkFlags() error {
	if m.uniqueVersion {
		if m.release.SkipRange != "" || m.release.Version == nil {
			return errors.New("--enable-unique-version needs --csv-version, and excludes --olm-skip-range")
		}
		m.release.SkipRange = "<" + m.release.Version.String()
	}
	for _, pair := range m.env {
		key, value, found := strings.Cut(pair, "=")
		if !found || len(validation.IsEnvVarName(key)) > 0 {
			return fmt.Errorf("--env-var %q is not KEY=VALUE", pair)
		}
		m.options.Env = append(m.options.Env, corev1.EnvVar{Name: key, Value: value})
	}
	for _, text := range m.set {
		if _, _, _, ok := parseSet(text); !ok {
			return fmt.Errorf("--set %q is not NAME:FLAG=VALUE", text)
		}
	}
	if m.mode != modeCSV && m.outputDir != "" {
		return fmt.Errorf("--output-mode %s prints, and excludes --output-dir", m.mode)
	}
	if m.mode == modeCSV && m.cmd.Flags().NArg() == 0 && len(m.merger.given(m.cmd)) == 0 {
		return errors.New("SOURCE is missing")
	}
	m.options.VisibleCRDs = commaList(m.visible)
	return cmp.Or(m.overrides.check(), m.merger.check())
}

func parseSet(text string) (component, flag, value string, ok bool) {
	key, value, hasValue := strings.Cut(text, "=")
	component, flag, hasFlag := strings.Cut(key, ":")
	return component, strings.TrimLeft(flag, "-"), value, hasValue && hasFlag
}

func (m *mergeRun) merge(ctx context.Context, args []string) error {
	bases := m.bases(m.base)
	if m.base == "" && m.settingsAt != nil {
		bases = []string{m.settingsAt.origin}
	} else if m.base == "" && m.shipped() {
		if err := m.checkShipped(); err != nil {
			return err
		}
	}
	base, err := m.baseSource(ctx, bases, "")
	if err != nil {
		return err
	}
	m.merger.explain(m.cmd, m.terminal, &m.options)
	if m.mode == modeCRDs {
		return m.printParts(compose.Parts{CRDs: true}, base)
	}
	components, err := m.components(ctx, args)
	if err != nil {
		return err
	}
	sources := append([]*compose.Source{base}, collect(components, func(c compose.Component) *compose.Source { return c.Source })...)
	if m.mode == modePolicies {
		return m.printParts(compose.Parts{NetworkPolicies: true}, sources...)
	}
	if err := cmp.Or(m.shareOutCRDs(ctx, sources), m.completeOptions()); err != nil {
		return err
	}
	op, findings := compose.Merge(base, components, m.options)
	if err := m.tell(findings); err != nil {
		return err
	}
	return m.deliver(ctx, op)
}

func (m *mergeRun) completeOptions() error {
	m.options.Release = m.release
	m.options.Annotations = map[string]string{"operators.openshift.io/must-gather-image": m.gatherImage}
	if text := os.Getenv("SOURCE_DATE_EPOCH"); text != "" {
		seconds, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return refusal("SOURCE_DATE_EPOCH is %q, and not a number of seconds", text)
		}
		m.options.Annotations["createdAt"] = time.Unix(seconds, 0).UTC().Format(time.RFC3339)
	}
	origin, data, err := m.overrides.read()
	if err == nil {
		m.options.Overrides, err = compose.ParseOverrides(origin, data)
	}
	return err
}

func (m *mergeRun) printParts(parts compose.Parts, sources ...*compose.Source) error {
	if m.mode == modeCRDs && sources[0].Empty() {
		return refusal("--output-mode %s prints those of the base, and there is none", modeCRDs).WithRemedy("pass --base, or print all CRDs with --dump-crds")
	}
	var out []byte
	for _, source := range sources {
		op, findings := compose.Contents(source)
		if err := m.tell(findings); err != nil {
			return err
		}
		out = append(out, op.Stream(parts)...)
	}
	_, err := m.out.Write(out)
	return err
}

// components reads all of them, so that one run names each that is at fault.
func (m *mergeRun) components(ctx context.Context, args []string) ([]compose.Component, error) {
	components, faults := m.merger.components(m.cmd, m.terminal)
	for _, c := range components {
		c.Split = m.crdsDir == "" && m.outputDir == "" && !m.dumpCRDs && !m.dumpAll
	}
	for _, arg := range args {
		name, place, named := strings.Cut(arg, "=")
		if !named || len(validation.IsDNS1123Subdomain(name)) > 0 {
			name, place = "", arg
		}
		source := &compose.Source{Origin: place}
		in, err := m.open(ctx, place)
		if err == nil {
			err = in.addTo(source)
		}
		if err != nil {
			faults = append(faults, componentFault(name, err))
			continue
		}
		source.Name = cmp.Or(name, source.Package(), componentName(place))
		components = append(components, compose.Component{Source: source, Role: source.Name})
	}
	if fault := finding.Join(faults); fault != nil {
		return nil, fault
	}
	for _, c := range components {
		c.Values, c.Settings.Omit = map[string]string{}, slices.Concat(c.Settings.Omit, m.omit)
	}
	for _, text := range m.set {
		name, flag, value, _ := parseSet(text)
		i := slices.IndexFunc(components, func(c compose.Component) bool { return c.Name == name })
		if i < 0 {
			return nil, refusal("--set names the component %s, and the merge has %s", name, finding.List(collect(components, func(c compose.Component) string { return c.Name })))
		}
		switch c := components[i]; flag {
		case "deployment":
			c.Settings.Deployment = value
		case "container":
			c.Settings.Container = value
		default:
			c.Values[cmp.Or(c.Settings.Aliases[flag], flag)] = value
		}
	}
	return components, nil
}

func componentFault(name string, err error) *finding.Finding {
	cause := finding.From(err, finding.ComponentInvalid, "")
	if name == "" {
		return cause
	}
	return finding.New(cause.Code, "component "+name, "cannot be read").Because(cause)
}

// componentName is the name of a file, directory or repository, without extensions or a tag.
func componentName(place string) string {
	if place == stdinArg {
		return "stdin"
	}
	if absolute, err := filepath.Abs(place); err == nil {
		place = filepath.ToSlash(absolute)
	}
	name := path.Base(place)
	if end := strings.IndexAny(name, ".:@"); end > 0 {
		return name[:end]
	}
	return name
}

// shareOutCRDs gives each CRD of --crds-dir to the component that owns it.
func (m *mergeRun) shareOutCRDs(ctx context.Context, sources []*compose.Source) error {
	if m.crdsDir == "" {
		return nil
	}
	in, err := m.open(ctx, m.crdsDir)
	if err != nil {
		return err
	}
	pool := &compose.Source{}
	if err := in.addTo(pool); err != nil {
		return err
	}
	if unowned := compose.ShareOutCRDs(pool, sources); len(unowned) > 0 {
		m.say("warning: %s: no component owns these, so they are left out: %s", m.crdsDir, finding.List(unowned))
	}
	return nil
}
