package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/spf13/cobra"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/policy"
)

// steering is the annotations that flags ask for. An empty value removes one.
type steering map[string]string

func (s *steering) set(key, value string) error {
	if value != "" {
		if err := policy.Check(key, value); err != nil {
			return err
		}
	}
	if *s == nil {
		*s = steering{}
	}
	(*s)[key] = value
	return nil
}

// flag adds the flag that has an annotation's name.
func (s *steering) flag(cmd *cobra.Command, key, usage string) {
	cmd.Flags().Func(strings.TrimPrefix(key, davit.Prefix), usage, func(value string) error { return s.set(key, value) })
}

// flags adds those that install and upgrade share.
func (s *steering) flags(cmd *cobra.Command) {
	s.flag(cmd, davit.AnnotationApprove, "`range` of versions that need no Manual approval")
	s.flag(cmd, davit.AnnotationRollback, "`mode` of undoing an upgrade that misses its deadline: automatic or off (default: off)")
	s.flag(cmd, davit.AnnotationProgressDeadline, "that deadline, as a `duration` (default: 5m)")
	cmd.Flags().BoolFunc("paused", "stop upgrades and healing; --paused=false resumes them", func(value string) error {
		if value == "false" {
			value = ""
		}
		return s.set(davit.AnnotationPaused, value)
	})
	completeFlag(cmd, "rollback", cobra.FixedCompletions([]string{davit.RollbackAutomatic, davit.RollbackOff}, cobra.ShellCompDirectiveNoFileComp))
}

// given returns the annotations of a new Subscription.
func (s steering) given() map[string]string {
	out := maps.Clone(s)
	maps.DeleteFunc(out, func(_, value string) bool { return value == "" })
	return out
}

// changes returns, sorted, the keys in which sub differs.
func (s steering) changes(sub *subscription) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(key string) bool { return sub.Annotations[key] == s[key] })
}

// steeringOf returns davit's annotations of sub.
func steeringOf(sub *subscription) steering {
	out := maps.Clone(sub.Annotations)
	maps.DeleteFunc(out, func(key, _ string) bool { return !strings.HasPrefix(key, davit.Prefix) })
	return out
}

// isRange tells a range from one version, however badly that is written.
func isRange(text string) bool {
	_, err := semver.Parse(text)
	return err != nil && (strings.ContainsAny(text, "<>=!|~^*, ") || strings.HasSuffix(text, ".x"))
}
