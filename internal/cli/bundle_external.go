package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"os/exec"
	"strings"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/lint"
)

// externalResult is what a validator for operator-sdk prints. It exits with 0 whatever it finds.
type externalResult struct{ Errors, Warnings []externalProblem }

type externalProblem struct{ Type, Field, Detail string }

// runValidator adds what a program says of the bundle in dir.
func (a *app) runValidator(ctx context.Context, program, dir string, report *lint.Report) error {
	cmd := exec.CommandContext(ctx, program, dir)
	var complaints strings.Builder
	cmd.Stderr, cmd.WaitDelay = &complaints, patience
	out, err := cmd.Output()
	for line := range strings.Lines(complaints.String()) {
		a.say("%s: %s", program, strings.TrimRight(line, "\r\n"))
	}
	if err != nil {
		return refusal("the validator %s failed: %v", program, cmp.Or(context.Cause(ctx), err))
	}
	var result externalResult
	if err := json.Unmarshal(out, &result); err != nil {
		return refusal("the validator %s did not print a result in JSON: %v", program, err)
	}
	for i, p := range append(result.Errors, result.Warnings...) {
		f := finding.New(finding.ExternalFinding, "", "%s: %s", program, strings.TrimPrefix(p.Field+": "+cmp.Or(p.Detail, p.Type), ": "))
		f.Warning = i >= len(result.Errors)
		report.Add(lint.Problem{Finding: f})
	}
	return nil
}
