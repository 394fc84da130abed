package addons

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkHundredObjects times davit addon apply from its start until it says
// ready: the preview, the manager's own check, and the writes.
func BenchmarkHundredObjects(b *testing.B) {
	var set []string
	for i := range 20 {
		name := fmt.Sprint("part-", i)
		set = append(set, settings(name, "a: b"),
			"{apiVersion: v1, kind: ServiceAccount, metadata: {name: "+name+"}}",
			"{apiVersion: v1, kind: Service, metadata: {name: "+name+"}, spec: {ports: [{port: 80}]}}",
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: "+name+"}, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}",
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: "+name+"}, roleRef: {kind: Role, name: "+name+"}, subjects: [{kind: ServiceAccount, name: "+name+"}]}")
	}
	for b.Loop() {
		b.StopTimer()
		u := newUser(b)
		b.StartTimer()
		if out, err := u.try(strings.Join(set, "\n---\n"), "addon apply NAME - -n NAME"); err != nil || !strings.Contains(out, "ready at revision 1, with 100 objects") {
			b.Fatal(out, err)
		}
		b.StopTimer()
		if out, err := u.try("", "addon remove NAME"); err != nil {
			b.Fatal(out, err)
		}
		b.StartTimer()
	}
}
