package crdschema

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	limits "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/utils/ptr"
)

// ruleMark and a number stand in for the message of each rule. The library
// reports only text, in which an error of evaluation may quote the object.
const ruleMark = "\x00"

// rules are the x-kubernetes-validations of a schema.
type rules struct {
	// validator is nil if there are none.
	validator *cel.Validator
	messages  []string
}

// compile changes the rules of s.
func compile(s *schema.Structural) *rules {
	r := &rules{}
	visitor := schema.Visitor{
		Structural:            func(s *schema.Structural) bool { return r.mark(&s.ValidationExtensions) },
		NestedValueValidation: func(s *schema.NestedValueValidation) bool { return r.mark(&s.ValidationExtensions) },
	}
	visitor.Visit(s)
	r.validator = cel.NewValidator(s, true, limits.PerCallLimit)
	return r
}

func (r *rules) mark(node *schema.ValidationExtensions) (changed bool) {
	// Rules about a transition are skipped where there is no old object, but for
	// these. They would be run as for a new object, and exist to spare old ones.
	node.XValidations = slices.DeleteFunc(slices.Clone(node.XValidations), func(rule apiextensionsv1.ValidationRule) bool {
		return ptr.Deref(rule.OptionalOldSelf, false)
	})
	for i := range node.XValidations {
		rule := &node.XValidations[i]
		r.messages = append(r.messages, strings.Join(strings.Fields(cmp.Or(rule.Message, rule.Rule)), " "))
		rule.Message, rule.MessageExpression = ruleMark+strconv.Itoa(len(r.messages)-1), ""
	}
	return true
}

// broken evaluates the rules within the API server's limits on cost.
func (r *rules) broken(ctx context.Context, object map[string]any) ([]string, error) {
	if r.validator == nil {
		return nil, nil
	}
	errs, _ := r.validator.Validate(ctx, nil, r.validator.Schema, object, nil, limits.RuntimeCELCostBudget)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var faults []string
	for _, err := range errs {
		mark := strings.LastIndex(err.Detail, ruleMark)
		i, unnumbered := strconv.Atoi(err.Detail[mark+1:])
		switch {
		case strings.HasPrefix(err.Detail, "rule compile"):
			// The cluster's Kubernetes may know functions that davit's does not.
			return nil, errors.New("davit cannot compile one of its CEL rules")
		case mark < 0, unnumbered != nil, strings.Contains(err.Detail, "cost exceeds limit"):
			// Which rule uses up the budget depends on the order of a map.
			return []string{"its rules cost more than the API server allows"}, nil
		case mark == 0:
			faults = append(faults, at(err, "breaks the rule: "+r.messages[i]))
		default:
			faults = append(faults, at(err, "causes an error in the rule: "+r.messages[i]))
		}
	}
	return faults, nil
}
