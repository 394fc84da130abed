// Package lint finds what is wrong with a bundle, and where. It needs no cluster.
//
// A problem is an error if operator-sdk's validators make it one, if a catalog
// would drop the bundle for it, or if it fails every install. The rest are warnings.
//
// The rules do not come from github.com/operator-framework/api/pkg/validation,
// which tells no file or line, and links the API server into the command line.
package lint

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/kubeapi"
)

// MaxProblems bounds the errors that are listed, and the warnings.
const MaxProblems = 1000

// Problem is a finding whose Object is a file or directory of the bundle.
type Problem struct {
	*finding.Finding
	// Line is 0 where it is about the whole of that.
	Line int
}

// Place is FILE:LINE, or the file alone.
func (p Problem) Place() string {
	if p.Line == 0 {
		return p.Object
	}
	return fmt.Sprintf("%s:%d", p.Object, p.Line)
}

// Report is the outcome for one bundle.
type Report struct {
	// Problems are ordered by file and line.
	Problems []Problem
	// Errors and Warnings also count those past MaxProblems.
	Errors, Warnings int
}

// Add counts p, and lists it if there is room.
func (r *Report) Add(p Problem) {
	n := r.tally(p.Finding)
	if *n++; *n <= MaxProblems {
		r.Problems = append(r.Problems, p)
	}
}

func (r *Report) tally(f *finding.Finding) *int {
	if f.Warning {
		return &r.Warnings
	}
	return &r.Errors
}

// Options are what to check besides the default rules.
type Options struct {
	Suites []Suite
	// Release, unless it is zero, is the Kubernetes that the bundle has to run on.
	Release kubeapi.Release
	// Categories, unless it is nil, replaces OperatorHub's list.
	Categories []string
	// Dockerfile is the text of the bundle's, for the community suite. It may be nil.
	Dockerfile []byte
}

// A rule looks at a bundle whose CSV could be read.
type rule func(*subject)

var rules = []rule{
	csvIdentity,
	csvRequiredFields,
	csvAnnotations,
	installModes,
	minKubeVersion,
	relatedImages,
	unknownFields,
	examples,
	ownedCRDs,
	validCRDs,
	deployments,
	accounts,
	webhooks,
	permissions,
	removedAPIs,
	installable,
	fitsConfigMap,
}

// Bundle checks the registry+v1 bundle at the root of fsys.
func Bundle(fsys fs.FS, o Options) Report {
	s := &subject{Options: o}
	if !s.readFiles(fsys) {
		return s.report
	}
	s.readMetadata()
	if s.readManifests() {
		for _, rule := range rules {
			rule(s)
		}
		for _, rule := range optionalRules(o.Suites) {
			rule(s)
		}
	}
	s.askLoader()
	slices.SortStableFunc(s.report.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Object, b.Object), cmp.Compare(a.Line, b.Line))
	})
	return s.report
}
