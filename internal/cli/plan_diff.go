package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/diff"
	"github.com/davit/davit/internal/finding"
)

const (
	// parallelReads is well within what an API server lets one user do.
	parallelReads = 8
	// Without --full, an object shows this many fields, and a value this many characters.
	shownFields = 12
	shownValue  = 100
)

type objectAction string

const (
	actionCreate objectAction = "Create"
	actionUpdate objectAction = "Update"
	actionKeep   objectAction = "Keep"
	actionDelete objectAction = "Delete"
)

// changeReport is a change, with its objects compared with the cluster.
type changeReport struct {
	catalogs.Change
	// Objects stand in for the change's own, and include its Removed.
	Objects []objectReport `json:"objects"`
}

type objectReport struct {
	Action objectAction `json:"action"`
	catalogs.Object
	Fields []diff.Field `json:"fields,omitempty"`
	// Unread means that the live object may not be read, and the installed version's stood in.
	Unread bool `json:"unread,omitempty"`
}

// compare reads the live objects with the user's own rights, so that a diff
// shows nothing that they could not see anyway.
func (a *app) compare(ctx context.Context, p *preview) ([]changeReport, error) {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	reports := make([]changeReport, len(p.Changes))
	for i, c := range p.Changes {
		objects := make([]objectReport, len(c.Objects), len(c.Objects)+len(c.Removed))
		for j, o := range c.Objects {
			reads.Go(func() (err error) {
				objects[j], err = a.compareObject(ctx, o)
				return err
			})
		}
		reports[i] = changeReport{c, append(objects, collect(c.Removed, func(o catalogs.Object) objectReport { return objectReport{Action: actionDelete, Object: o} })...)}
		reports[i].Removed = nil
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return reports, nil
}

func (a *app) compareObject(ctx context.Context, o catalogs.Object) (objectReport, error) {
	var previous, desired diff.Object
	for text, into := range map[*string]*diff.Object{&o.Previous: &previous, &o.Manifest: &desired} {
		if err := json.Unmarshal([]byte(cmp.Or(*text, "null")), into); err != nil {
			return objectReport{}, fmt.Errorf("reading the manifest of %s: %w", ref(o), err)
		}
		*text = ""
	}
	r := objectReport{Action: actionCreate, Object: o}
	live, err := kube.Holding[diff.Object](a.client, o).Find(ctx, o.Namespace, o.Name)
	switch r.Unread = apierrors.IsForbidden(err); {
	case r.Unread && previous != nil, live != nil && o.Kind == "Secret":
		live = &previous
	case r.Unread:
		return r, nil
	case live == nil:
		return r, err
	case o.Kind == "CustomResourceDefinition":
		// Its versions are written whole, so whatever they lose is lost.
		spec, _ := (*live)["spec"].(diff.Object)
		previous = diff.Object{"spec": diff.Object{"versions": spec["versions"]}}
	}
	r.Action = actionKeep
	if r.Fields = diff.Fields(*live, previous, desired); len(r.Fields) > 0 {
		r.Action = actionUpdate
	}
	return r, nil
}

func ref(o catalogs.Object) string { return finding.Ref(o.Kind, o.Namespace, o.Name) }

type lineWriter func(format string, args ...any)

func (c changeReport) describe(line lineWriter, full bool) {
	line("  %s", headline(c.Change))
	kept := 0
	for _, o := range c.Objects {
		if o.Action == actionKeep {
			kept++
		} else {
			o.describe(line, full)
		}
	}
	if kept > 0 {
		line("    = %s unchanged", count(kept, "object"))
	}
	for _, p := range c.Permissions {
		where := "in the namespaces that it watches"
		if p.ClusterWide {
			where = "in the whole cluster"
		}
		line("    %s gains, %s:", p.Subject, where)
		for _, rule := range p.Rules {
			line("      %s", describeRule(rule))
		}
		for _, role := range p.Roles {
			line("      all that %s allows", role)
		}
	}
}

func (o objectReport) describe(line lineWriter, full bool) {
	note := ""
	if o.Unread {
		note = " (you may not read it, so this goes by the installed version)"
	}
	line("    %s %s%s", map[objectAction]string{actionCreate: "+", actionUpdate: "~", actionDelete: "-"}[o.Action], ref(o.Object), note)
	shown, value := o.Fields, func(v json.RawMessage) string { return string(v) }
	if !full {
		shown = slices.DeleteFunc(slices.Clone(shown), func(f diff.Field) bool {
			return o.Kind == "CustomResourceDefinition" && strings.HasSuffix(f.Path, ".description") && !strings.HasSuffix(f.Path, ".properties.description")
		})
		shown, value = shown[:min(len(shown), shownFields)], shortened
	}
	for _, f := range shown {
		switch path := strings.TrimPrefix(f.Path, "."); {
		case f.From == nil:
			line("        + %s: %s", path, value(f.To))
		case f.To == nil:
			line("        - %s: %s", path, value(f.From))
		default:
			line("        ~ %s: %s -> %s", path, value(f.From), value(f.To))
		}
	}
	if rest := len(o.Fields) - len(shown); rest > 0 {
		line("        %s, which --full shows", count(rest, "more field"))
	}
}

// shortened cuts the middle out of a long value, since an image differs at its end.
func shortened(value json.RawMessage) string {
	text := []rune(string(value))
	if len(text) <= shownValue {
		return string(text)
	}
	return string(text[:shownValue/2]) + "..." + string(text[len(text)-shownValue/2:])
}

// mostPairs is how many pairs of a resource and a group are spelled out for one rule.
const mostPairs = 20

func describeRule(rule rbacv1.PolicyRule) string {
	on := slices.Clone(rule.NonResourceURLs)
	if len(rule.APIGroups)*len(rule.Resources) > mostPairs && len(rule.APIGroups) > 1 {
		groups := collect(rule.APIGroups, func(group string) string { return cmp.Or(group, "core") })
		on = append(on, strings.Join(rule.Resources, ", ")+" in the groups "+strings.Join(groups, ", "))
	} else {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				on = append(on, strings.TrimSuffix(resource+"."+group, "."))
			}
		}
	}
	text := strings.Join(rule.Verbs, ", ") + " on " + strings.Join(on, ", ")
	if len(rule.ResourceNames) > 0 {
		text += " named " + strings.Join(rule.ResourceNames, ", ")
	}
	return text
}
