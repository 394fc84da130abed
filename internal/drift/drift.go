// Package drift finds the hand edits in a Deployment. It is pure.
package drift

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/finding"
)

// object is a part of a Deployment's spec, as JSON has it.
type object = map[string]any

// restartedAt is how kubectl rollout restart works. It changes nothing that runs.
const restartedAt = "kubectl.kubernetes.io/restartedAt"

// Deployment names the fields in which live differs from the spec that writers
// gave it, or returns nil. It quotes no value, since one may be a secret.
//
// A field that is set or changed counts only if the managed fields of live give
// it to someone else. The API server and its admission plugins own none.
func Deployment(live, desired *appsv1.Deployment, writers ...string) *finding.Finding {
	c := comparison{editors: sets.New[string]()}
	c.objects("spec", encode(&desired.Spec), encode(&live.Spec), claimsOf(live, writers).field("spec"))
	if len(c.fields) == 0 {
		return nil
	}
	by := ""
	if len(c.editors) > 0 {
		by = " by " + finding.List(sets.List(c.editors))
	}
	return finding.New(finding.DeploymentEdited, finding.Ref("Deployment", live.Namespace, live.Name), "was edited%s: %s", by, finding.List(c.fields)).
		WithRemedy("move the edits into the Subscription's spec.config, or the next upgrade undoes them; to undo them now, delete the Deployment")
}

func encode(spec *appsv1.DeploymentSpec) object {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(spec) // API types always encode.
	return fields
}

type comparison struct {
	fields  []string
	editors sets.Set[string]
}

func (c *comparison) note(path string, theirs claims) {
	if len(theirs) > 0 {
		c.fields = append(c.fields, path)
	}
	for _, claim := range theirs {
		c.editors.Insert(claim.manager)
	}
}

func (c *comparison) objects(path string, want, live object, theirs claims) {
	for _, key := range sets.List(sets.KeySet(want).Union(sets.KeySet(live))) {
		if key != restartedAt && (want[key] != nil || !isDefault(key, live[key], want)) {
			c.values(join(path, key), want[key], live[key], theirs.field(key))
		}
	}
}

func join(path, key string) string {
	if strings.ContainsAny(key, "./") {
		return path + "[" + key + "]"
	}
	return path + "." + key
}

func (c *comparison) values(path string, want, live any, theirs claims) {
	switch live := live.(type) {
	case nil:
		if want != nil {
			c.fields = append(c.fields, path+" (removed)")
		}
	case object:
		wanted, _ := want.(object)
		c.objects(path, wanted, live, theirs)
	case []any:
		wanted, _ := want.([]any)
		c.lists(path, wanted, live, theirs)
	default:
		if !reflect.DeepEqual(want, live) {
			c.note(path, theirs)
		}
	}
}

func (c *comparison) lists(path string, want, live []any, theirs claims) {
	wanted, have := byName(want), byName(live)
	switch {
	case wanted != nil && have != nil:
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			c.values(path+"["+name+"]", wanted[name], have[name], theirs.entry(have[name]))
		}
		for _, name := range sets.List(sets.KeySet(have).Difference(sets.KeySet(wanted))) {
			c.note(path+"["+name+"]", theirs.entry(have[name]))
		}
	case len(want) == len(live):
		for i := range live {
			c.values(fmt.Sprintf("%s[%d]", path, i), want[i], live[i], theirs.entry(live[i]))
		}
	case len(want) > len(live) && len(theirs) == 0:
		c.fields = append(c.fields, path+" (shortened)")
	default:
		c.note(path, theirs)
	}
}

// byName returns nil unless each entry has a name of its own.
func byName(list []any) object {
	entries := object{}
	for _, entry := range list {
		fields, _ := entry.(object)
		name, _ := fields["name"].(string)
		if name == "" || entries[name] != nil {
			return nil
		}
		entries[name] = entry
	}
	return entries
}
