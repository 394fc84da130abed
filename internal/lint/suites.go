package lint

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/internal/finding"
)

const (
	suiteHub         = "operatorhub"
	suiteHubV2       = "operatorhubv2"
	suiteRemovedAPIs = "alpha-deprecated-apis"
	// framework labels the suites that are usually run together.
	framework = "operatorframework"
)

// Suite is a set of optional rules, under operator-sdk's name for it.
type Suite struct {
	Name        string     `json:"name"`
	Labels      labels.Set `json:"labels"`
	Description string     `json:"description"`
}

// optional lists each rule once, with the suites that have it.
var optional = []struct {
	rule   rule
	suites []string
}{
	{listing, []string{suiteHubV2, suiteHub}},
	{capabilities, []string{"capabilities", suiteHub}},
	{categories, []string{"categories", suiteHub}},
	{goodPractices, []string{"good-practices"}},
	{openShiftVersions, []string{"community"}},
	{architectures, []string{"multiarch"}},
}

// Suites returns all of them.
func Suites() []Suite {
	suite := func(name, group, description string) Suite {
		set := labels.Set{"name": name}
		if group != "" {
			set["suite"] = group
		}
		return Suite{name, set, description}
	}
	return []Suite{
		suite(suiteHubV2, framework, "what OperatorHub shows: provider, maintainers, links, icon and versions"),
		suite("capabilities", framework, "the annotation capabilities names a level"),
		suite("categories", framework, "the annotation categories names known ones"),
		suite(suiteRemovedAPIs, framework, "no manifest has a version that k8s-version or minKubeVersion lacks"),
		suite("good-practices", framework, "resource requests, descriptions, names, and no right to create CRDs"),
		suite(suiteHub, "", "operatorhubv2, capabilities and categories together"),
		suite("community", "", "a bundle with APIs removed in 1.22 keeps away from OpenShift 4.9"),
		suite("multiarch", "", "not run: it inspects images with a container tool"),
	}
}

// Select returns the suites that a label selector picks. To pick none is an error.
func Select(selector string) ([]Suite, error) {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return nil, err
	}
	picked := slices.DeleteFunc(Suites(), func(s Suite) bool { return !parsed.Matches(s.Labels) })
	if len(picked) == 0 {
		return nil, fmt.Errorf("no optional suite has the labels %s", selector)
	}
	return picked, nil
}

func optionalRules(suites []Suite) []rule {
	var out []rule
	for _, o := range optional {
		if slices.ContainsFunc(suites, func(s Suite) bool { return slices.Contains(o.suites, s.Name) }) {
			out = append(out, o.rule)
		}
	}
	return out
}

func (s *subject) selected(name string) bool {
	return slices.ContainsFunc(s.Suites, func(suite Suite) bool { return suite.Name == name })
}

func architectures(s *subject) {
	s.warn(place{file: "."}, finding.CheckSkipped, "the suite multiarch was not run, because it inspects images with a container tool")
}
