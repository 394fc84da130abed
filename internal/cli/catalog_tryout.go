package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/tryout"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/sandbox"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/directory"
)

const (
	formatJUnit = "junit"
	// usualSandboxes bounds the default, since each takes about a gigabyte of memory.
	usualSandboxes = 4
)

// catalogTest is one run of catalog test.
type catalogTest struct {
	*catalogTool
	packages, with []string
	upgrade        bool
	sandboxes      int
	dir            string
	// patience is the time that one package gets. Zero is for ever.
	patience time.Duration

	catalog       sandbox.Catalog
	content       source.Content
	prerequisites []prerequisite
}

func (a *app) catalogTestCommand() *cobra.Command {
	t := &catalogTest{}
	cmd := &cobra.Command{
		Use:   "test REF",
		Short: "Install every package of a catalog in throwaway sandboxes",
		Long: `Test installs the head of each package's default channel, with its dependencies and
an OperatorGroup that fits, and cleans up before the next. It makes sandboxes of
its own, and uses no other cluster. Their node is simulated, so no operator's code
runs. The exit status is 1 if any package does not install.

` + catalogRefHelp,
		Example: `  davit catalog test ./operators
  davit catalog test ./operators --package shop --upgrade
  davit catalog test ./catalog --with ./monitoring-crds -o junit > report.xml`,
		Args: arguments("REF"),
		PreRunE: func(*cobra.Command, []string) error {
			switch a.timeout, a.yes = 0, true; {
			case t.sandboxes < 1:
				return errors.New("--sandboxes must be at least 1")
			case t.patience < 0:
				return errors.New("--timeout must not be negative")
			}
			return nil
		},
	}
	t.catalogTool = a.newCatalogTool(cmd, func(ctx context.Context, _ *catalogTool, args []string) error { return t.run(ctx, args[0]) })
	flags := cmd.Flags()
	flags.StringSliceVarP(&t.packages, "package", "p", nil, "test only the package of this `name`; may be repeated")
	flags.StringArrayVar(&t.with, "with", nil, "`directory` or file of manifests to apply first, such as CRDs that bundles rely on; may be repeated")
	flags.BoolVar(&t.upgrade, "upgrade", false, "install the previous version first, where there is one, and upgrade from it")
	flags.IntVar(&t.sandboxes, "sandboxes", min(runtime.GOMAXPROCS(0), usualSandboxes), "`number` of packages to test at a time, each in a sandbox")
	flags.StringVar(&t.dir, "dir", "", "`directory` in which to keep the sandboxes' logs, and the index for the next run (default: nothing is kept)")
	flags.DurationVar(&t.patience, "timeout", 2*time.Minute, "how long to wait for each package; 0 is for ever")
	completeFlag(cmd, "dir", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs))
	choiceFlag(cmd, &a.output, "output", "o", "print the result as data", formatJSON, formatYAML, formatJUnit)
	return cmd
}

func (t *catalogTest) run(ctx context.Context, reference string) (err error) {
	for _, path := range t.with {
		content, err := t.readManifests(path)
		// The reader's remedies are for the commands of add-ons.
		if f, is := errors.AsType[*finding.Finding](err); is && f.Remedy != "" {
			return f.WithRemedy("give --with finished manifests in YAML or JSON; it may be repeated, and - is the standard input")
		}
		if err != nil {
			return err
		}
		t.prerequisites = append(t.prerequisites, prerequisite{path, content})
	}
	kept := t.dir != ""
	if !kept {
		if t.dir, err = t.reader.TempDir(); err != nil {
			return err
		}
	}
	cases, err := t.load(ctx, reference)
	if err != nil {
		return err
	}
	report, err := t.testAll(ctx, cases)
	if err != nil {
		return err
	}
	if err := t.print(report); err != nil {
		return err
	}
	installed, stuck := report.Count(tryout.Installed), report.Count(tryout.Stuck)
	t.say("%d installed, %d refused, %d stuck. The sandbox's node is simulated, so no operator's code ran.", installed, report.Count(tryout.Refused), stuck)
	if installed == len(cases) {
		return nil
	}
	f := refusal("%d of %s did not install", len(cases)-installed, count(len(cases), "package"))
	switch {
	case stuck > 0 && kept:
		return f.WithRemedy("unless --timeout was too short, report what is stuck as a bug in davit, with the logs in %s", t.dir)
	case stuck > 0:
		return f.WithRemedy("unless --timeout was too short, report what is stuck as a bug in davit; --dir keeps the logs")
	}
	return f
}

// load indexes the catalog once for all sandboxes, as their managers would.
func (t *catalogTest) load(ctx context.Context, reference string) ([]tryout.Case, error) {
	t.say("Reading %s", reference)
	path, lost, err := t.directoryOf(ctx, reference)
	if err != nil {
		return nil, err
	}
	t.catalog = sandbox.Catalog{Name: "tested", Path: path, Index: filepath.Join(t.dir, "index")}
	if err := os.MkdirAll(t.catalog.Index, 0o700); err != nil {
		return nil, err
	}
	snapshot, err := directory.Load(ctx, path, t.catalog.Index)
	if err != nil {
		return nil, err
	}
	t.content = snapshot.Content
	index := &catalog.Catalog{Packages: snapshot.Catalog.Packages, Problems: append(lost, snapshot.Catalog.Problems...)}
	return tryout.Select(tryout.Cases(index, t.upgrade), t.packages)
}

// directoryOf renders what a sandbox cannot serve as it is, and tells what was lost on the way.
func (t *catalogTest) directoryOf(ctx context.Context, reference string) (string, []catalog.Problem, error) {
	at, err := t.reader.Locate(ctx, reference)
	if err != nil || at.Servable() {
		return at.Path, nil, err
	}
	c, err := t.reader.ReadPlace(ctx, at)
	if err != nil {
		return "", nil, err
	}
	dir, err := t.reader.TempDir()
	if err != nil {
		return "", nil, err
	}
	return dir, c.Problems, c.WriteDir(ctx, dir, config.JSON)
}

// testAll fails only if it is interrupted, or a sandbox cannot be had.
func (t *catalogTest) testAll(ctx context.Context, cases []tryout.Case) (tryout.Report, error) {
	report := tryout.Report{Results: make([]tryout.Result, len(cases))}
	var mu sync.Mutex
	done := 0
	record := func(i int, r tryout.Result) {
		mu.Lock()
		defer mu.Unlock()
		report.Results[i], done = r, done+1
		t.say("[%d/%d] %s: %s in %.1f s", done, len(cases), strings.TrimSpace(r.Package+" "+r.Versions()), r.Outcome, r.Seconds)
	}
	todo := make(chan int, len(cases))
	for i, c := range cases {
		if c.Fault != nil {
			record(i, c.Result(tryout.Verdict{Outcome: tryout.Refused, Reason: c.Fault.Code, Cause: c.Fault.Error()}, 0))
		} else {
			todo <- i
		}
	}
	close(todo)

	group, running := errgroup.WithContext(ctx)
	sandboxes := min(t.sandboxes, len(todo))
	if sandboxes > 0 {
		t.say("Testing %s, %d at a time", count(len(todo), "package"), sandboxes)
	}
	for n := range sandboxes {
		l := &lane{test: t, dir: filepath.Join(t.dir, "sandbox-"+strconv.Itoa(n+1))}
		group.Go(func() (err error) {
			defer func() { err = cmp.Or(err, l.stop(running)) }()
			for i := range todo {
				result, err := l.try(running, cases[i])
				if err != nil {
					return err
				}
				record(i, result)
			}
			return nil
		})
	}
	return report, group.Wait()
}

func (t *catalogTest) print(report tryout.Report) error {
	if t.output == formatJUnit {
		return report.WriteJUnit(t.out, "davit catalog test")
	}
	return t.result(report, func(p *page) {
		rows := [][]string{{"PACKAGE", "VERSION", "OUTCOME", "SECONDS", "CAUSE"}}
		for _, r := range report.Results {
			rows = append(rows, []string{r.Package, r.Versions(), string(r.Outcome), strconv.FormatFloat(r.Seconds, 'f', 1, 64), r.Cause})
		}
		p.table(rows)
	})
}
