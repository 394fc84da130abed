package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/compose"
)

// csvFlags are those that csv generate and csv merge share.
type csvFlags struct {
	release                         compose.Release
	version, modes, related         string
	skips, channels                 string
	config, base                    string
	deployment, container           string
	omit                            []string
	outputDir                       string
	overwrite, pin                  bool
	dumpCRDs, dumpPolicies, dumpAll bool
	description                     textFlag
	// afterParse checks and converts the flags of one command.
	afterParse func() error
	// beforeParse may add flags for the words of the command line.
	beforeParse func(args []string)
}

// textFlag is a flag that takes text, with a twin that names a file.
type textFlag struct{ name, text, file string }

func (t *textFlag) add(cmd *cobra.Command, name, usage string) {
	t.name = name
	cmd.Flags().StringVar(&t.text, name, "", usage)
	cmd.Flags().StringVar(&t.file, name+"-file", "", "the same as --"+name+", from a `file`")
}

func (t *textFlag) check() error {
	if t.text != "" && t.file != "" {
		return fmt.Errorf("give --%[1]s or --%[1]s-file, and not both", t.name)
	}
	return nil
}

func (c *csvRun) addFlags(cmd *cobra.Command) {
	cmd.DisableFlagParsing = true
	flags, r := cmd.Flags(), &c.release
	flags.StringVar(&c.config, "config", "", "settings `file` of the operator, in place of its "+compose.SettingsFile)
	flags.StringVar(&r.Package, "package", "", "`name` of the package")
	flags.StringVar(&c.version, "csv-version", "", "semantic `version` of the CSV")
	flags.StringVarP(&r.Namespace, "namespace", "n", "", "`name` for the CSV's metadata.namespace")
	flags.StringVar(&c.skips, "skips-list", "", "`names` of the CSVs that it skips, with commas")
	flags.StringVar(&r.SkipRange, "olm-skip-range", "", "`range` of the versions that may upgrade straight to it")
	flags.StringVar(&c.modes, "install-modes", "", "install `modes` that it supports, with commas")
	flags.StringVar(&r.DisplayName, "spec-displayname", "", "display `name`")
	c.description.add(cmd, "spec-description", "long description, in Markdown")
	flags.StringVar(&r.Summary, "metadata-description", "", "short description")
	flags.StringVar(&r.Icon, "icon", "", "icon, in `base64`")

	flags.String(compose.FlagOperatorImage, "", "`image` of the operator's container")
	flags.String(compose.FlagPullPolicy, "", "pull `policy` of that container: Always, IfNotPresent or Never")
	flags.StringVar(&c.deployment, "deployment", "", "`name` of the operator's Deployment, if there are several")
	flags.StringVar(&c.container, "container", "", "`name` of the operator's container, if there are several")
	flags.StringVar(&c.related, "related-images-list", "", "more related `images`, with commas, each as IMAGE or IMAGE|NAME")
	flags.BoolVar(&c.pin, "pin-images", false, "look up each image's tag, and write its digest instead")
	flags.StringSliceVar(&c.images.Insecure, "insecure-registry", nil, "`host` that may be reached by plain HTTP")
	flags.StringSliceVar(&c.omit, "omit", nil, "leave out objects, as `KIND[/NAME]`")

	flags.BoolVar(&c.dumpCRDs, "dump-crds", false, "print the CRDs after the CSV")
	flags.BoolVar(&c.dumpPolicies, "dump-network-policies", false, "print the NetworkPolicies after those")
	flags.BoolVar(&c.dumpAll, "dump-all", false, "print all manifests of the bundle after the CSV")
	flags.StringVar(&c.outputDir, "output-dir", "", "write a bundle to this `directory`, and print nothing")
	flags.BoolVar(&c.overwrite, "overwrite", false, "replace manifests/ and metadata/ in --output-dir")
	flags.StringVar(&c.channels, "channels", "", "`names` of the bundle's channels, with commas (default stable)")
	flags.StringVar(&r.DefaultChannel, "default-channel", "", "`name` of the package's default channel (default the first)")
}

// alias gives a flag a second name.
func alias(flags *pflag.FlagSet, name string, of *pflag.Flag) {
	flags.VarPF(of.Value, name, "", "the same as --"+of.Name).NoOptDefVal = of.NoOptDefVal
}

func (c *csvRun) addSettingsFlags() error {
	if c.settings == nil {
		return nil
	}
	flags, variables := c.cmd.Flags(), c.settings.Variables()
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if flags.Lookup(name) == nil {
			flags.String(name, "", "value of the variable "+variables[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.settings.Aliases)) {
		target, file := flags.Lookup(c.settings.Aliases[name]), path.Join(c.settingsAt.origin, compose.SettingsFile)
		switch own := flags.Lookup(name); {
		case target == nil:
			return refusal("%s: the alias %s leads to --%s, which is no flag", file, name, c.settings.Aliases[name])
		case own == nil:
			alias(flags, name, target)
		case own.Value != target.Value:
			return refusal("%s: the alias %s is a flag already", file, name)
		}
	}
	return nil
}

// withTwoDashes turns Go's -name into --name: the programs that these commands replace take both.
func withTwoDashes(flags *pflag.FlagSet, args []string) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if !strings.HasPrefix(args[i], "-") {
			continue
		}
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if len(name) > 1 && !strings.HasPrefix(args[i], "--") {
			args[i] = "-" + args[i]
		}
		if flag := flags.Lookup(name); flag != nil && flag.NoOptDefVal == "" && !hasValue {
			i++ // Its value may start with a dash too.
		}
	}
	return args
}

// earlyFlags is what a command line says before all its flags are known.
type earlyFlags struct {
	config, base string
	help         bool
	args         []string
}

// peek parses only the flags that lead to the settings, or that a pull of their image needs.
func peek(flags *pflag.FlagSet, args []string) (early earlyFlags, err error) {
	scratch := pflag.NewFlagSet("", pflag.ContinueOnError)
	scratch.SetOutput(io.Discard)
	scratch.ParseErrorsAllowlist.UnknownFlags = true
	scratch.StringVar(&early.config, "config", "", "")
	scratch.StringVar(&early.base, "base", "", "")
	scratch.BoolVarP(&early.help, "help", "h", false, "")
	flags.VisitAll(func(f *pflag.Flag) {
		switch {
		case scratch.Lookup(f.Name) != nil:
		case f.Name == "timeout", f.Name == "insecure-registry":
			scratch.Var(f.Value, f.Name, "")
		default:
			scratch.StringP(f.Name, f.Shorthand, "", "")
			scratch.Lookup(f.Name).NoOptDefVal = f.NoOptDefVal
		}
	})
	err = scratch.Parse(args)
	early.args = scratch.Args()
	return early, err
}

// parse returns an error of usage. An empty value counts as none, as it does in the build scripts that pass one.
func (c *csvRun) parse(args []string) error {
	if c.beforeParse != nil {
		c.beforeParse(args)
	}
	if err := c.cmd.Flags().Parse(args); err != nil {
		if _, unknown := errors.AsType[*pflag.NotExistError](err); unknown {
			return fmt.Errorf("%w\nAn operator's own flags are listed in its %s.", err, compose.SettingsFile) //nolint:revive,staticcheck // It is a line of its own.
		}
		return err
	}
	r := &c.release
	if c.version != "" {
		version, err := semver.Parse(c.version)
		if err != nil {
			return fmt.Errorf("--csv-version %q is not a semantic version such as 1.2.0", c.version)
		}
		r.Version = &version
	}
	if r.SkipRange != "" {
		if _, err := catalog.ParseRange(r.SkipRange); err != nil {
			return fmt.Errorf(`--olm-skip-range %q is not a range such as ">=1.2.0 <1.5.0"`, r.SkipRange)
		}
	}
	policies := []corev1.PullPolicy{"", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}
	if policy := c.value(compose.FlagPullPolicy); !slices.Contains(policies, corev1.PullPolicy(policy)) {
		return fmt.Errorf("--pull-policy %q is not Always, IfNotPresent or Never", policy)
	}
	for _, mode := range commaList(c.modes) {
		if !slices.Contains(compose.InstallModes, v1alpha1.InstallModeType(mode)) {
			return fmt.Errorf("the install mode %q is not one of %v", mode, compose.InstallModes)
		}
		r.InstallModes = append(r.InstallModes, v1alpha1.InstallModeType(mode))
	}
	r.Skips, r.Channels = commaList(c.skips), commaList(c.channels)
	r.RelatedImages = collect(commaList(c.related), compose.ParseRelatedImage)
	if err := c.description.check(); err != nil || c.afterParse == nil {
		return err
	}
	return c.afterParse()
}

func (c *csvRun) value(flag string) string { return c.cmd.Flags().Lookup(flag).Value.String() }

// commaList leaves out empty items.
func commaList(text string) []string {
	return slices.DeleteFunc(collect(strings.Split(text, ","), strings.TrimSpace), func(item string) bool { return item == "" })
}
