package lint

import (
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/util/validation"
)

// How messages describe the two kinds of name.
const (
	aLabel     = "up to 63 lower-case letters, digits and dashes"
	aSubdomain = "lower-case letters, digits, dots and dashes"
)

func isLabel(name string) bool     { return len(validation.IsDNS1123Label(name)) == 0 }
func isSubdomain(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// meant returns the valid name of which written looks like a slip, if there is one.
func meant(written string, valid []string) (string, bool) {
	folded := strings.ToLower(written)
	// Two edits mend a swap of letters, but turn any short word into another.
	best, least := "", min(len(written)/5+1, 2)+1
	for _, name := range valid {
		if max(len(name)-len(written), len(written)-len(name)) >= least {
			continue
		}
		lower := strings.ToLower(name)
		distance := levenshtein.ComputeDistance(folded, lower)
		if distance == 2 && swapped(folded, lower) {
			distance = 1
		}
		if distance < least {
			best, least = name, distance
		}
	}
	return best, best != ""
}

// swapped tells whether a and b differ only in the order of two neighbours.
func swapped(a, b string) bool {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}

// hint ends a message with a guess, if there is one.
func hint(written string, valid []string) string {
	if name, found := meant(written, valid); found {
		return ": did you mean " + name + "?"
	}
	return ""
}

// hint is for names that come from the bundle, of which there can be many. It
// stops guessing once no more problems are listed.
func (s *subject) hint(written string, valid []string) string {
	if s.report.Errors >= MaxProblems || s.report.Warnings >= MaxProblems || len(written) > validation.DNS1123SubdomainMaxLength {
		return ""
	}
	return hint(written, valid)
}
