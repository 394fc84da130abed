package addon

import (
	"context"
	"encoding/base64"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/diff"
	"github.com/davit/davit/internal/finding"
)

// Preview takes the steps of a reconcile up to its first write, and says what would follow.
func (c *Controller) Preview(ctx context.Context, asked *catalogs.AddonPreview) (catalogs.AddonPreviewStatus, error) {
	out := catalogs.AddonPreviewStatus{StoreNamespace: c.Namespace}
	peers, err := c.peers(ctx)
	if err != nil {
		return out, err
	}
	// A replica that does not lead may be behind.
	a := &davit.Addon{}
	if err := c.Direct.Get(ctx, client.ObjectKey{Name: asked.Name}, a); client.IgnoreNotFound(err) != nil {
		return out, err
	}
	a.Name = asked.Name
	p := c.newPass(a, peers)
	p.preview = true
	var findings []*finding.Finding
	if asked.Spec.Remove {
		p.addon.Spec.Prune = asked.Spec.Addon.Prune
		if needed := peers.Needed(a.Name); needed != nil && p.addon.Spec.Prune != davit.PruneNone {
			findings = append(findings, needed)
		}
		out.Objects = p.departures(ctx, nil)
	} else {
		p.addon.Spec = asked.Spec.Addon
		findings, err = p.try(ctx, asked.Spec.Upload, &out)
		if err = p.block(err); p.refusal != nil {
			findings = append(findings, p.refusal)
		}
	}
	out.Findings = toAPI(findings)
	return out, err
}

func (p *pass) try(ctx context.Context, upload string, out *catalogs.AddonPreviewStatus) ([]*finding.Finding, error) {
	content, err := p.tried(ctx, upload)
	if err != nil {
		return nil, err
	}
	out.Digest = content.Digest
	if cycle := p.peers.Cycle(p.addon.Name); cycle != nil {
		return nil, cycle
	}
	p.awaited = p.peers.Awaited(p.addon.Name)
	w, err := p.observe(ctx, content, p.addon.Spec.Namespace)
	if err != nil {
		return nil, err
	}
	findings, err := p.preflight(ctx, w)
	if err != nil {
		return nil, err
	}
	if p.awaited != nil {
		findings = append(findings, p.awaited.AsWarning())
	}
	previous := p.previous(ctx)
	each(w.items, func(i *item) { i.changes = p.changes(ctx, i, previous.Find(i.Key())) })
	for _, i := range w.items {
		change := catalogs.AddonChange{Action: i.action, Object: identify(i.entry)}
		for _, f := range i.changes {
			change.Fields = append(change.Fields, catalogs.FieldChange{Path: f.Path, From: string(f.From), To: string(f.To)})
		}
		out.Objects = append(out.Objects, change)
	}
	out.Objects = append(out.Objects, p.departures(ctx, w.Set)...)
	return findings, nil
}

// changes tells what a write would do to the live object. Only the API server knows what is left of one that is replaced.
func (p *pass) changes(ctx context.Context, i *item, previous *addon.Object) []diff.Field {
	switch {
	case i.live == nil || i.action == catalogs.AddonKeep:
		return nil
	case i.Mode != davit.WriteReplace:
		return i.Changes(i.live, previous)
	}
	wanted, _ := apply.KeepAddress(i.DeepCopy(), i.live)
	result, err := p.writer().Dry().Replaced(apply.As(ctx, p.group()), wanted)
	if err != nil {
		return i.Replacement(i.live, nil, previous) // Preflight has judged the cause.
	}
	return i.Replacement(i.live, result.(*unstructured.Unstructured), previous)
}

// tried has the API server validate the spec, and returns its manifests.
func (p *pass) tried(ctx context.Context, upload string) (content *addon.Content, err error) {
	subject := addon.Ref(p.addon.Name)
	if upload != "" {
		packed, err := base64.StdEncoding.DecodeString(upload)
		if err == nil {
			content, err = addon.Unpack(packed)
		}
		if err != nil {
			return nil, finding.New(finding.AddonInvalid, subject, "has an upload that cannot be read: %v", err)
		}
		p.addon.Spec.Digest = content.Digest
	}
	trial := &davit.Addon{Spec: p.addon.Spec}
	trial.Name = p.addon.Name
	switch err := p.Direct.Create(ctx, trial, client.DryRunAll); {
	case apierrors.IsInvalid(err):
		return nil, finding.New(finding.AddonInvalid, subject, "is refused: %v", err)
	case client.IgnoreAlreadyExists(err) != nil:
		return nil, fmt.Errorf("validating the Addon: %w", err)
	case content != nil:
		return content, nil
	}
	return p.content(ctx)
}

// previous returns the applied revision, or nil. Without it, a plan only does not show which fields go.
func (p *pass) previous(ctx context.Context) *addon.Set {
	applied := addon.Revision(&p.addon.Status, p.addon.Status.AppliedRevision)
	if applied == nil {
		return nil
	}
	content, err := p.storedContent(ctx, applied.Digest)
	if err != nil {
		return nil
	}
	set, _ := p.render(ctx, content, applied.Namespace)
	return set
}

func (p *pass) departures(ctx context.Context, set *addon.Set) (changes []catalogs.AddonChange) {
	for _, l := range p.leftovers(ctx, set) {
		change := catalogs.AddonChange{Action: catalogs.AddonDelete, Object: identify(l.entry)}
		if l.entry.State == davit.ObjectKept {
			change.Action = catalogs.AddonLeave
		}
		changes = append(changes, change)
	}
	return changes
}

func identify(o davit.AddonObject) catalogs.Object {
	kind := schema.FromAPIVersionAndKind(o.APIVersion, o.Kind)
	return catalogs.Object{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespace: o.Namespace, Name: o.Name}
}

func toAPI(findings []*finding.Finding) (out []catalogs.Finding) {
	for _, f := range findings {
		out = append(out, catalogs.Finding{Code: string(f.Code), Object: f.Object, Message: f.Message, Remedy: f.Remedy, Warning: f.Warning, Causes: toAPI(f.Causes)})
	}
	return out
}
