package policy

import (
	"errors"
	"regexp"
	"strings"

	"github.com/blang/semver/v4"
)

// Move is one step that no upgrade edge has to cover.
type Move struct {
	From, To End
	// Text is the whole annotation. A move that was rolled back is not made
	// again until this changes, for which it may end in a #comment.
	Text string
}

// End is a version, or the name of a CSV.
type End string

// A CSV's name ends in its version as a rule. Asking for that tells it from a typo.
var moveForm = func() *regexp.Regexp {
	const end = `([\w.+-]*\d\.\d+\.\d[\w.+-]*?)`
	return regexp.MustCompile(`^` + end + `\s*->\s*` + end + `\s*(#.*)?$`)
}()

// ParseMove reads FROM->TO.
func ParseMove(text string) (*Move, error) {
	match := moveForm.FindStringSubmatch(text)
	if match == nil || match[1] == match[2] {
		return nil, errors.New(`it must be FROM->TO with two different versions or CSV names, such as "1.2.0->2.0.0"`)
	}
	return &Move{From: End(match[1]), To: End(match[2]), Text: text}, nil
}

// MoveText writes the annotation for a move.
func MoveText(from, to semver.Version) string { return from.String() + "->" + to.String() }

// Names reports whether e stands for the CSV of this name and version. Build
// metadata counts if e has any.
func (e End) Names(csv string, version semver.Version) bool {
	want, err := semver.Parse(strings.TrimPrefix(string(e), "v"))
	if err != nil {
		return string(e) == csv
	}
	return want.EQ(version) && (len(want.Build) == 0 || want.String() == version.String())
}
