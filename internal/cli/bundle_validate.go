package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/kubeapi"
	"github.com/davit/davit/internal/lint"
	"github.com/davit/davit/internal/manifest"
)

const (
	formatText = "text"
	// formatSDKJSON is operator-sdk's name for JSON.
	formatSDKJSON = "json-alpha1"
	// categoriesVariable names a file whose categories replace OperatorHub's.
	categoriesVariable = "OPERATOR_BUNDLE_CATEGORIES"
)

// bundleCheck is the flags of bundle validate.
type bundleCheck struct {
	lint.Options
	values       map[string]string
	external     string
	list, strict bool
}

// bundleVerdict is operator-sdk's JSON, with more fields.
type bundleVerdict struct {
	Passed  bool           `json:"passed"`
	Outputs []bundleOutput `json:"outputs"`
	// Omitted counts the problems past the limit.
	Omitted int `json:"omitted,omitempty"`
}

type bundleOutput struct {
	Type    string       `json:"type"`
	Message string       `json:"message"`
	Code    finding.Code `json:"code"`
	File    string       `json:"file,omitempty"`
	Line    int          `json:"line,omitempty"`
	Remedy  string       `json:"remedy,omitempty"`
}

func (a *app) bundleCommand() *cobra.Command {
	return group("bundle", "Check a bundle", a.bundleValidateCommand())
}

func (a *app) bundleValidateCommand() *cobra.Command {
	var c bundleCheck
	cmd := &cobra.Command{
		Use:   "validate DIR|IMAGE",
		Short: "Find what is wrong with a bundle, without a cluster",
		Long: `Validate checks a bundle's format, CSV, CRDs, Deployments, webhooks and RBAC, and
tells each problem with its file and line. The exit status is 1 if there are
errors, and 0 if there are only warnings.`,
		Example: `  davit bundle validate ./bundle
  davit bundle validate ./bundle --kube-version 1.31 --select-optional suite=operatorframework
  davit bundle validate registry.example.com/shop-bundle:v1.0.0 -o json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if c.list {
				return nil
			}
			return arguments("DIR or IMAGE")(cmd, args)
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		PreRunE:           func(*cobra.Command, []string) error { return a.settleBundleCheck(&c) },
	}
	a.newCatalogTool(cmd, func(ctx context.Context, t *catalogTool, args []string) error {
		if c.list {
			return a.listSuites()
		}
		return t.withBundle(ctx, args[0], func(dir string, fsys fs.FS) error { return a.validateBundle(ctx, c, args[0], dir, fsys) })
	})
	flags := cmd.Flags()
	flags.Func("kube-version", "`version` of Kubernetes that it has to run on; an API that this lacks is an error", func(text string) (err error) {
		c.Release, err = kubeapi.ParseRelease(text)
		return err
	})
	flags.Func("select-optional", "also run the suites that this label `selector` picks", func(text string) error {
		if text == "" {
			return nil
		}
		suites, err := lint.Select(text)
		c.Suites = append(c.Suites, suites...)
		return err
	})
	flags.BoolVar(&c.list, "list-optional", false, "list the optional suites")
	flags.StringToStringVar(&c.values, "optional-values", nil, "k8s-version=VERSION, like --kube-version, and index-path=DOCKERFILE for the community suite")
	flags.StringVar(&c.external, "alpha-select-external", "", "also run these `programs`, separated by colons, on the bundle's directory")
	flags.BoolVar(&c.strict, "strict", false, "exit with 1 for warnings too")
	choiceFlag(cmd, &a.output, "output", "o", "how to print the result", formatText, formatJSON, formatSDKJSON, formatYAML)
	a.acceptIdleFlags(cmd, sdkVerbose, idleFlag{name: "image-builder", shorthand: "b", why: "images are pulled without a container tool"})
	return cmd
}

// settleBundleCheck maps operator-sdk's spellings to davit's.
func (a *app) settleBundleCheck(c *bundleCheck) (err error) {
	switch a.output {
	case formatText:
		a.output = ""
	case formatSDKJSON:
		a.output = formatJSON
	}
	for _, key := range slices.Sorted(maps.Keys(c.values)) {
		switch value := c.values[key]; {
		case value == "", key == "k8s-version" && c.Release != 0:
		case key == "k8s-version":
			c.Release, err = kubeapi.ParseRelease(value)
		case key == "index-path":
			c.Dockerfile, err = readInputFile(value)
		default:
			a.say("note: --optional-values %s has no effect: the keys are k8s-version and index-path", key)
		}
		if err != nil {
			return fmt.Errorf("--optional-values %s: %w", key, err)
		}
	}
	if c.Release > kubeapi.Newest {
		a.say("warning: this davit knows of the APIs removed up to Kubernetes %s", kubeapi.Newest)
	}
	return nil
}

func (a *app) listSuites() error {
	return a.result(list[lint.Suite]{lint.Suites()}, func(p *page) {
		rows := [][]string{{"NAME", "LABELS", "DESCRIPTION"}}
		for _, s := range lint.Suites() {
			rows = append(rows, []string{s.Name, s.Labels.String(), s.Description})
		}
		p.table(rows)
	})
}

func customCategories() ([]string, error) {
	path := os.Getenv(categoriesVariable)
	if path == "" {
		return nil, nil
	}
	var file struct{ Categories []string }
	data, err := readInputFile(path)
	if err == nil {
		err = json.Unmarshal(manifest.Text(data), &file)
	}
	if err != nil || file.Categories == nil {
		return nil, refusal(`$%s names %s, which is not a readable file of the form {"categories": [...]}`, categoriesVariable, path)
	}
	return file.Categories, nil
}

func (a *app) validateBundle(ctx context.Context, c bundleCheck, reference, dir string, fsys fs.FS) (err error) {
	if c.Categories, err = customCategories(); err != nil && len(c.Suites) > 0 {
		return err
	}
	report := lint.Bundle(fsys, c.Options)
	for _, program := range filepath.SplitList(c.external) {
		if err := a.runValidator(ctx, program, dir, &report); err != nil {
			return err
		}
	}
	verdict := bundleVerdict{
		Passed: report.Errors == 0 && (!c.strict || report.Warnings == 0), Outputs: []bundleOutput{},
		Omitted: report.Errors + report.Warnings - len(report.Problems),
	}
	for _, p := range report.Problems {
		// A path that an editor can open, where there is one.
		if dir == reference && p.Object != "" {
			p.Object = filepath.Join(dir, p.Object)
		}
		placed := *p.Finding
		placed.Object = p.Place()
		out := bundleOutput{Type: "error", Message: placed.Chain(), Code: p.Code, File: p.Object, Line: p.Line, Remedy: p.Remedy}
		if p.Warning {
			out.Type = "warning"
		}
		verdict.Outputs = append(verdict.Outputs, out)
	}
	tally := count(report.Errors, "error") + " and " + count(report.Warnings, "warning")
	if err := a.result(verdict, func(p *page) { verdict.describe(p, reference, tally) }); err != nil || verdict.Passed {
		return err
	}
	return refusal("%s has %s", reference, tally)
}

func (v bundleVerdict) describe(p *page, reference, tally string) {
	for _, o := range v.Outputs {
		p.line("%s: %s [%s]", o.Type, o.Message, o.Code)
		if o.Remedy != "" {
			p.line("  Next: %s", o.Remedy)
		}
	}
	if v.Omitted > 0 {
		p.line("Not listed: %s.", count(v.Omitted, "more problem"))
	}
	if v.Passed {
		p.line("%s is valid, with %s.", reference, tally)
	}
}
