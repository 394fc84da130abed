package addon

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// Ref names an Addon in a finding.
func Ref(name string) string { return finding.Ref(davit.AddonKind, "", name) }

// State returns an Addon's state and its condition Ready, as far as they describe its present spec.
func State(a *davit.Addon) (davit.AddonState, metav1.Condition) {
	ready := meta.FindStatusCondition(a.Status.Conditions, davit.ConditionReady)
	if ready == nil || a.Status.ObservedGeneration != a.Generation {
		return davit.AddonPending, metav1.Condition{Status: metav1.ConditionUnknown, Message: "waiting for davit-manager to read the Addon"}
	}
	return a.Status.State, *ready
}

// Peers are all Addons, by name.
type Peers map[string]*davit.Addon

// Cycle returns the finding for a chain of dependencies that leads from an Addon back to it, or nil.
func (p Peers) Cycle(name string) *finding.Finding {
	cycle := p.chain(name, name, map[string]bool{})
	if cycle == nil {
		return nil
	}
	return finding.New(finding.AddonCycle, Ref(name), "depends on itself: %s", strings.Join(cycle, " -> ")).
		WithRemedy("take one of those out of a spec.dependsOn")
}

// chain returns the dependencies that lead from one Addon to another, with both, or nil.
func (p Peers) chain(from, to string, seen map[string]bool) []string {
	if seen[from] || p[from] == nil {
		return nil
	}
	seen[from] = true
	for _, next := range p[from].Spec.DependsOn {
		if next == to {
			return []string{from, to}
		}
		if rest := p.chain(next, to, seen); rest != nil {
			return append([]string{from}, rest...)
		}
	}
	return nil
}

// Awaited returns the finding for the dependencies of an Addon that are not ready, or nil.
func (p Peers) Awaited(name string) *finding.Finding {
	var causes []*finding.Finding
	for _, needed := range p[name].Spec.DependsOn {
		if p[needed] == nil {
			causes = append(causes, finding.New(finding.AddonAwaited, Ref(needed), "does not exist").WithRemedy("apply it, or take it out of spec.dependsOn"))
		} else if _, ready := State(p[needed]); ready.Status != metav1.ConditionTrue {
			causes = append(causes, finding.New(finding.AddonAwaited, Ref(needed), "is not ready").WithRemedy("see why with `davit explain addon/%s`", needed))
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return finding.New(finding.AddonAwaited, Ref(name), "waits for what it depends on").Because(causes...)
}

// Dependants returns, sorted, the Addons that depend on one.
func (p Peers) Dependants(name string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p)), func(other string) bool {
		return other == name || !slices.Contains(p[other].Spec.DependsOn, name)
	})
}

// Needed returns why an Addon cannot be removed yet, or nil. Those in a cycle with it do not count, or none would ever go first.
func (p Peers) Needed(name string) *finding.Finding {
	dependants := slices.DeleteFunc(p.Dependants(name), func(other string) bool { return p.chain(name, other, map[string]bool{}) != nil })
	if len(dependants) == 0 {
		return nil
	}
	return finding.New(finding.AddonNeeded, Ref(name), "is needed by %s", finding.List(dependants)).
		WithRemedy("remove those first, or take %s out of their spec.dependsOn", name)
}

// Wanted returns, for each object that the applied revision of another Addon has, those Addons.
func (p Peers) Wanted(except string) map[Key][]string {
	wanted := map[Key][]string{}
	for name, a := range p {
		for _, entry := range a.Status.Objects {
			if name != except && a.DeletionTimestamp == nil && !Left(entry) {
				wanted[Listed(entry)] = append(wanted[Listed(entry)], name)
			}
		}
	}
	return wanted
}

// Staying returns the objects that other Addons have or keep, or have yet to prune unless they are being removed.
func (p Peers) Staying(except string) (keys []Key) {
	for name, a := range p {
		for _, entry := range a.Status.Objects {
			if name != except && (a.DeletionTimestamp == nil || entry.State == davit.ObjectKept) {
				keys = append(keys, Listed(entry))
			}
		}
	}
	return keys
}

// Left reports whether an object is no longer in its add-on's set.
func Left(entry davit.AddonObject) bool {
	return entry.State == davit.ObjectPruning || entry.State == davit.ObjectKept
}

// Stuck returns why waiting for an Addon is of no use, or nil. It follows its dependencies down to the first cause.
func (p Peers) Stuck(name string) *finding.Finding { return p.stuck(name, map[string]bool{}) }

func (p Peers) stuck(name string, seen map[string]bool) *finding.Finding {
	if seen[name] {
		return nil
	}
	seen[name] = true
	a := p[name]
	if a == nil {
		return finding.New(finding.AddonAwaited, Ref(name), "does not exist").WithRemedy("apply it with `davit addon apply`")
	}
	state, ready := State(a)
	switch {
	case state == davit.AddonPending || ready.Status == metav1.ConditionTrue:
	case state == davit.AddonPaused && a.DeletionTimestamp != nil:
		return finding.New(finding.Paused, Ref(name), "is being removed, but is paused").WithRemedy("let its objects be deleted with `davit addon resume %s`", name)
	case state == davit.AddonPaused:
		return finding.New(finding.Paused, Ref(name), "is paused").WithRemedy("resume it with `davit addon resume %s`", name)
	case meta.IsStatusConditionTrue(a.Status.Conditions, davit.ConditionStalled):
		return told(name, ready)
	case state == davit.AddonWaiting:
		for _, needed := range a.Spec.DependsOn {
			if cause := p.stuck(needed, seen); cause != nil {
				return finding.New(finding.AddonAwaited, Ref(name), "waits for what it depends on").Because(cause)
			}
		}
	}
	return nil
}

// told turns a condition back into a finding.
func told(name string, c metav1.Condition) *finding.Finding {
	chain, remedy, _ := strings.Cut(strings.TrimPrefix(c.Message, Ref(name)+": "), ". Next: ")
	return &finding.Finding{Code: finding.Code(c.Reason), Object: Ref(name), Message: chain, Remedy: remedy}
}
