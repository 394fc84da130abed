package crdschema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/crdify/pkg/config"
	"sigs.k8s.io/crdify/pkg/validations"
	"sigs.k8s.io/crdify/pkg/validations/property"
)

// comparators know which way each keyword may safely change.
var comparators = func() []validations.Comparator[props] {
	all := []validations.Comparator[props]{
		&property.Type{}, &property.Required{}, &property.Default{},
		&property.Enum{EnumConfig: property.EnumConfig{AdditionPolicy: property.AdditionPolicyAllow}},
		&property.Pattern{PatternConfig: property.PatternConfig{RemovalPolicy: property.PatternRemovalPolicyAllow}},
		&property.Nullable{NullableConfig: property.NullableConfig{AdditionPolicy: property.NullableAdditionPolicyAllow}},
		&property.Minimum{}, &property.MinLength{}, &property.MinItems{}, &property.MinProperties{},
		&property.Maximum{}, &property.MaxLength{}, &property.MaxItems{}, &property.MaxProperties{},
	}
	for _, c := range all {
		c.(validations.Validation).SetEnforcement(config.EnforcementPolicyWarn)
	}
	return all
}()

// Risks lists, in a stable order, the changes by which next may refuse a
// manifest that live takes, or give it another meaning.
func Risks(live, next *apiextensionsv1.CustomResourceDefinition) []string {
	var out []string
	for i := range live.Spec.Versions {
		old := &live.Spec.Versions[i]
		switch now := Version(next, old.Name); {
		case !old.Served:
		case now == nil || !now.Served:
			out = append(out, old.Name+" (no longer served)")
		case Of(old) != nil && Of(now) != nil:
			compare(Of(old), Of(now), "", func(path, what string) {
				out = append(out, fmt.Sprintf("%s %.120s (%s)", old.Name, path, what))
			})
		}
	}
	return out
}

func compare(old, now *props, path string, report func(path, what string)) {
	if keywords := narrowed(old, now); len(keywords) > 0 {
		report("."+strings.TrimPrefix(path, "."), strings.Join(keywords, ", "))
	}
	for _, name := range slices.Sorted(maps.Keys(old.Properties)) {
		was := old.Properties[name]
		if is, kept := now.Properties[name]; kept {
			compare(&was, &is, path+"."+name, report)
		} else if now.AdditionalProperties == nil && !open(now) {
			report(path+"."+name, "removed")
		}
	}
	if old.Items != nil && now.Items != nil && old.Items.Schema != nil && now.Items.Schema != nil {
		compare(old.Items.Schema, now.Items.Schema, path+"[*]", report)
	}
	if was, is := old.AdditionalProperties, now.AdditionalProperties; was != nil && is != nil && was.Schema != nil && is.Schema != nil {
		compare(was.Schema, is.Schema, path+".*", report)
	}
}

func open(p *props) bool { return p.XPreserveUnknownFields != nil && *p.XPreserveUnknownFields }

// narrowed names the keywords of one field that have become stricter. crdify's
// own messages are left out, because their order changes from call to call.
func narrowed(old, now *props) []string {
	was, is := *old, *now
	for _, p := range []*props{&was, &is} {
		p.Properties, p.Items, p.AdditionalProperties, p.Description = nil, nil, nil, ""
	}
	if equality.Semantic.DeepEqual(was, is) {
		return nil
	}
	var keywords []string
	for _, result := range validations.CompareProperties(&was, &is, config.EnforcementPolicyNone, comparators...) {
		if len(result.Warnings) > 0 {
			keywords = append(keywords, result.Name)
		}
	}
	newRule := slices.ContainsFunc(is.XValidations, func(rule apiextensionsv1.ValidationRule) bool {
		return !slices.ContainsFunc(was.XValidations, func(known apiextensionsv1.ValidationRule) bool { return known.Rule == rule.Rule })
	})
	for keyword, stricter := range map[string]bool{
		"format":                               is.Format != "" && is.Format != was.Format,
		"x-kubernetes-validations":             newRule,
		"x-kubernetes-list-type":               is.XListType != nil && *is.XListType != "atomic" && !equality.Semantic.DeepEqual(was.XListType, is.XListType),
		"x-kubernetes-preserve-unknown-fields": open(&was) && !open(&is),
	} {
		if stricter {
			keywords = append(keywords, keyword)
		}
	}
	slices.Sort(keywords)
	return keywords
}
