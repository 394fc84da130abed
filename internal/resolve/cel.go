package resolve

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/blang/semver/v4"
	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/operator-framework/api/pkg/constraints"

	"github.com/davit/davit/internal/catalog"
)

// maxRuleCost bounds one rule on one bundle, in CEL's units of cost.
const maxRuleCost = 1_000_000

// celEnvironment declares what constraints.NewCelEnvironment does. That one
// cannot be used, because its programs take no cost limit.
var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable(constraints.PropertiesKey, cel.ListType(cel.MapType(cel.StringType, cel.DynType))),
		cel.Function("semver_compare", cel.Overload("semver_compare_dyn_dyn",
			[]*cel.Type{cel.DynType, cel.DynType}, cel.IntType, cel.BinaryBinding(semverCompare))),
	)
})

func celTest(rule string) (*test, error) {
	program, err := compileRule(rule)
	if err != nil {
		return nil, fmt.Errorf("rule `%s`: %w", clip(rule), err)
	}
	return &test{text: "passing rule `" + clip(rule) + "`", passes: func(f *facts, b *budget) bool {
		if b.exhausted() {
			return false
		}
		value, details, err := program.Eval(map[string]any{constraints.PropertiesKey: celProperties(f.Properties, b)})
		if cost := details.ActualCost(); cost != nil && *cost > maxRuleCost {
			// Counting this as false would silently pass over a provider.
			b.spend(maxSteps)
		} else if cost != nil {
			b.spend(int(*cost))
		}
		return err == nil && value == types.True
	}}, nil
}

func compileRule(rule string) (cel.Program, error) {
	env, err := celEnvironment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(rule)
	if problems := issues.Errors(); len(problems) > 0 {
		// The full text draws the rule with a caret under it, over several lines.
		return nil, errors.New(strings.TrimSpace(problems[0].Message))
	}
	if !ast.OutputType().IsExactType(cel.BoolType) {
		return nil, fmt.Errorf("its type is %s, not bool", ast.OutputType())
	}
	return env.Program(ast, cel.CostLimit(maxRuleCost))
}

// celProperties leaves out a value that is no JSON.
func celProperties(properties []catalog.Property, b *budget) []map[string]any {
	out := make([]map[string]any, 0, len(properties))
	for _, p := range properties {
		b.spend(1 + len(p.Value)/32)
		var value any
		if json.Unmarshal(p.Value, &value) == nil {
			out = append(out, map[string]any{"type": p.Type, "value": value})
		}
	}
	return out
}

func semverCompare(left, right ref.Val) ref.Val {
	a, errA := semver.ParseTolerant(fmt.Sprint(left.Value()))
	b, errB := semver.ParseTolerant(fmt.Sprint(right.Value()))
	if err := errors.Join(errA, errB); err != nil {
		return types.WrapErr(err)
	}
	return types.Int(a.Compare(b))
}
