package catalog

import (
	"errors"
	"fmt"
	"strings"

	"github.com/blang/semver/v4"
)

// maxRange bounds the cost of testing a version, which a resolution does often.
const maxRange = 4096

// InSkipRange reports whether the entry's skipRange is an edge from version v.
// A range may well hold the entry's own version, or higher ones.
func (e *Entry) InSkipRange(v semver.Version) bool { return e.inRange != nil && e.inRange(v) }

// ParseRange reads a version range as OLM does: "1.2.x" is a wildcard, and
// "<v1.2.0" is an error. Accepting the v would open edges that are closed under
// OLM, and move installed operators past hops that they take today.
func ParseRange(text string) (semver.Range, error) {
	if len(text) > maxRange {
		return nil, fmt.Errorf("a range is at most %d bytes", maxRange)
	}
	inRange, err := semver.ParseRange(text)
	if err != nil {
		return nil, err
	}
	// For an empty alternative the library returns a Range that panics.
	if strings.Contains(text, "||") {
		for alternative := range strings.SplitSeq(text, "||") {
			if _, err := semver.ParseRange(alternative); err != nil {
				return nil, errors.New(`no version stands between two "||"`)
			}
		}
	}
	return inRange, nil
}
