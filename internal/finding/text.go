package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

const (
	// maxListed is how many values a message names before it counts the rest.
	maxListed = 10
	// maxCompared bounds the quadratic cost of an edit distance. No Kubernetes
	// name is longer.
	maxCompared = 253
	// maxStatus keeps a message far below the 32 KiB that a condition may hold.
	maxStatus = 4096
)

// List joins the first ten values, and counts the rest.
func List(values []string) string {
	switch {
	case len(values) == 0:
		return "none"
	case len(values) <= maxListed:
		return strings.Join(values, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(values[:maxListed], ", "), len(values)-maxListed)
}

// Nearest orders the distinct valid values by their likeness to want.
func Nearest(want string, valid []string) []string {
	fold := func(s string) string { return strings.ToLower(s[:min(len(s), maxCompared)]) }
	want = fold(want)
	distance := make(map[string]int, len(valid))
	for _, v := range valid {
		folded := fold(v)
		d := levenshtein.ComputeDistance(want, folded)
		// "strimzi" means strimzi-kafka-operator, however many edits away.
		if want != "" && strings.Contains(folded, want) {
			d = min(d, 1)
		}
		distance[v] = d
	}
	out := slices.Clone(valid)
	slices.SortFunc(out, func(a, b string) int {
		return cmp.Or(cmp.Compare(distance[a], distance[b]), cmp.Compare(a, b))
	})
	return slices.Compact(out)
}

// Printable escapes whatever could steer a terminal or break a line.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		quoted := strconv.QuoteRuneToGraphic(r)
		b.WriteString(quoted[1 : len(quoted)-1])
	}
	return b.String()
}

// StatusText makes s fit for a status field: printable and bounded. It cuts
// from the middle, because the next step stands at the end.
func StatusText(s string) string {
	s = Printable(s)
	if len(s) <= maxStatus {
		return s
	}
	const tail = maxStatus / 4
	return strings.ToValidUTF8(s[:maxStatus-tail]+" [...] "+s[len(s)-tail:], "")
}

// EventText makes s printable, and short enough for the note of an Event.
func EventText(s string) string {
	const limit, mark = 1024, " [...]"
	if s = Printable(s); len(s) > limit {
		return strings.ToValidUTF8(s[:limit-len(mark)], "") + mark
	}
	return s
}
