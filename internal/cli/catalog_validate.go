package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/catalogtools/validate"
	"github.com/davit/davit/internal/finding"
)

// catalogVerdict is what catalog validate prints. Passed and Error are opm's.
type catalogVerdict struct {
	Passed   bool               `json:"passed"`
	Error    *verdictError      `json:"error,omitempty"`
	Findings []*finding.Finding `json:"findings"`
}

type verdictError struct {
	Message string `json:"message"`
}

// catalogValidation is the flags of catalog validate.
type catalogValidation struct {
	against, with []string
	strict        bool
}

func (a *app) catalogValidateCommand() *cobra.Command {
	var v catalogValidation
	cmd := &cobra.Command{
		Use:   "validate REF...",
		Short: "Check a catalog, its upgrade paths and its dependencies",
		Long: `Validate applies opm's rules. It also warns of versions from which no upgrades
lead to the head, and of dependencies that nothing meets.

` + catalogRefHelp,
		Example: `  davit catalog validate ./catalog
  davit catalog validate ./catalog --strict --against registry.example.com/catalog:v1`,
		Args: catalogRefs,
	}
	a.newCatalogTool(cmd, v.run)
	a.outputFlag(cmd)
	cmd.Flags().StringArrayVar(&v.against, "against", nil, "the catalog as released; a version of this `REF` that is now stranded is an error; may be repeated")
	cmd.Flags().StringArrayVar(&v.with, "with", nil, "another catalog (a `REF`) that may meet dependencies; may be repeated")
	cmd.Flags().BoolVar(&v.strict, "strict", false, "fail on warnings too")
	return cmd
}

func (v *catalogValidation) run(ctx context.Context, t *catalogTool, args []string) error {
	c, err := t.reader.Read(ctx, args...)
	if err != nil {
		return err
	}
	options, err := v.options(ctx, t)
	if err != nil {
		return err
	}
	found, err := validate.Catalog(ctx, c, options)
	if err != nil {
		return err
	}
	verdict := catalogVerdict{Passed: true, Findings: []*finding.Finding{}}
	var faults []string
	for _, f := range found {
		if f.Warning = f.Warning && !v.strict; !f.Warning {
			faults = append(faults, f.Chain())
		}
		verdict.Findings = append(verdict.Findings, f)
	}
	if len(faults) > 0 {
		verdict.Passed, verdict.Error = false, &verdictError{strings.Join(faults, "\n")}
	}
	err = t.result(verdict, func(p *page) {
		for _, f := range found {
			prefix := "error: "
			if f.Warning {
				prefix = "warning: "
			}
			(&terminal{err: p}).report(prefix, f)
		}
	})
	switch {
	case err != nil:
		return err
	case !verdict.Passed:
		return refusal("the catalog has %s", count(len(faults), "error"))
	case c.Empty():
		t.say("warning: the catalog is empty")
	case t.output == "":
		t.say("The catalog is valid, with %s.", count(len(found), "warning"))
	}
	return nil
}

func (v *catalogValidation) options(ctx context.Context, t *catalogTool) (o validate.Options, _ error) {
	for _, reference := range v.with {
		other, err := t.reader.Read(ctx, reference)
		if err != nil {
			return o, err
		}
		o.With = append(o.With, other.Index())
	}
	for _, reference := range v.against {
		old, err := t.reader.Read(ctx, reference)
		if err != nil {
			return o, err
		}
		index := old.Index()
		// Comparing with nothing would pass whatever is stranded.
		if len(index.Packages) == 0 {
			return o, refusal("%s has no usable package to compare with", reference)
		}
		for _, p := range index.Problems {
			if !p.Finding.Warning {
				t.say("warning: not compared, in %s: %s", reference, p.Finding.Chain())
			}
		}
		o.Against = append(o.Against, index)
	}
	return o, nil
}
