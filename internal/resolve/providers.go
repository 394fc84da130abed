package resolve

import "slices"

// Providers returns, for each CSV, the others that alone meet one of its
// requirements, sorted. Removing one of those would break it.
func Providers(installed []Installed) map[string][]string {
	ns := newNamespace(Input{Installed: installed}, nil)
	out := map[string][]string{}
	for _, op := range ns.installed {
		var b budget
		for _, n := range ns.needsOf(op) {
			if ns.listLocal(n, &b); len(n.local) == 1 && n.local[0] != op {
				out[op.Name] = append(out[op.Name], n.local[0].Name)
			}
		}
		slices.Sort(out[op.Name])
		out[op.Name] = slices.Compact(out[op.Name])
	}
	return out
}
