package compose

import (
	"bytes"
	"slices"

	"github.com/davit/davit/internal/render"
)

// exclusive is a kind of name that only one component may have.
type exclusive struct {
	what   string
	names  func(*Operator) []string
	remedy string
	// shared returns the names that the options exempt.
	shared func(MergeOptions) []string
}

var exclusives = []exclusive{
	{what: "the Deployment", names: deploymentNames, remedy: "rename one of the Deployments"},
	{what: "the webhook", names: webhookNames, remedy: "rename one of the webhooks"},
	{what: "the CRD", names: definedCRDs, remedy: "let one component own the CRD, and the other require it"},
	{what: "the APIService", names: apiServiceNames, remedy: "let one component own the APIService, and the other require it"},
	{
		what: "CRDs in the API group", names: crdGroups, shared: func(o MergeOptions) []string { return o.SharedGroups },
		remedy: "give each component its own group, or allow it with --share-group",
	},
	{
		what: "the service account", names: accountNames, shared: func(o MergeOptions) []string { return o.SharedAccounts },
		remedy: "rename one of the accounts, or give both components all its rights with --share-account",
	},
}

func checkConflicts(all []*Operator, o MergeOptions, r *report) {
	// Pods that ask for nothing may all run as the default account.
	defaultHasRights := slices.ContainsFunc(all, func(op *Operator) bool { return slices.Contains(render.Accounts(op.CSV), render.DefaultAccount) })
	if !defaultHasRights {
		o.SharedAccounts = append(slices.Clone(o.SharedAccounts), render.DefaultAccount)
	}
	for _, e := range exclusives {
		owners := map[string]*Operator{}
		for _, op := range all {
			for _, name := range distinct(e.names(op), itself) {
				if owner := owners[name]; owner == nil {
					owners[name] = op
				} else if e.shared == nil || !slices.Contains(e.shared(o), name) {
					r.conflict(op.label(), "has %s %s, and so has %s", e.what, name, owner.label()).WithRemedy("%s", e.remedy)
				}
			}
		}
	}
	checkSameManifests(all, r)
	checkSelectors(all, r)
}

// checkSameManifests lets components ship one object only if they agree on it.
func checkSameManifests(all []*Operator, r *report) {
	type claim struct {
		by      *Operator
		content []byte
	}
	claims := map[string]claim{}
	for _, op := range all {
		for _, m := range op.Manifests {
			if other, claimed := claims[identify(m)]; !claimed {
				claims[identify(m)] = claim{op, m.JSON}
			} else if m.GVK.GroupKind() != crdKind && !bytes.Equal(other.content, m.JSON) {
				r.conflict(op.label(), "has %s %s, and so has %s, with other content", m.GVK.Kind, m.Name, other.by.label()).
					WithRemedy("rename one of the two, or leave it out with --omit")
			}
		}
	}
}

// checkSelectors finds components that were scaffolded with the same labels.
func checkSelectors(all []*Operator, r *report) {
	for _, op := range all {
		for _, other := range all {
			for _, d := range op.deployments() {
				for _, neighbour := range other.deployments() {
					if op != other && d.Name != neighbour.Name && selects(d, neighbour) {
						r.doubtful(op.label(), "the selector of the Deployment %s also matches the pods of %s in %s, so a Service for one reaches both",
							d.Name, neighbour.Name, other.label()).WithRemedy("give each a label of its own in its selector")
					}
				}
			}
		}
	}
}

func deploymentNames(op *Operator) (names []string) {
	for _, d := range op.deployments() {
		names = append(names, d.Name)
	}
	return names
}

func webhookNames(op *Operator) (names []string) {
	for _, w := range op.CSV.Spec.WebhookDefinitions {
		names = append(names, w.GenerateName)
	}
	return names
}

func apiServiceNames(op *Operator) (names []string) {
	for _, api := range op.CSV.Spec.APIServiceDefinitions.Owned {
		names = append(names, api.GetName())
	}
	return names
}

func definedCRDs(op *Operator) (names []string) {
	for _, crd := range op.CSV.Spec.CustomResourceDefinitions.Owned {
		names = append(names, crd.Name)
	}
	for _, m := range op.Manifests {
		if m.GVK.GroupKind() == crdKind {
			names = append(names, m.Name)
		}
	}
	return names
}

func crdGroups(op *Operator) (groups []string) {
	for _, name := range definedCRDs(op) {
		groups = append(groups, groupOf(name))
	}
	return groups
}

func accountNames(op *Operator) []string {
	names := render.Accounts(op.CSV)
	for _, d := range op.deployments() {
		names = append(names, accountOf(d))
	}
	for _, m := range op.Manifests {
		if m.GVK.GroupKind() == accountKind {
			names = append(names, m.Name)
		}
	}
	return names
}
