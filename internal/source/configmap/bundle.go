package configmap

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// crdKey has the version, because OLM lets the list hold a CRD once for each.
type crdKey struct{ name, version string }

type crd struct {
	doc json.RawMessage
	// outline stands in for doc while bundles are checked, so that a schema is
	// not parsed again for each CSV that owns it.
	outline json.RawMessage
}

type named struct {
	Name string `json:"name"`
}

type crdOutline struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   named  `json:"metadata"`
	Spec       struct {
		Group string `json:"group"`
		Names struct {
			Kind string `json:"kind"`
		} `json:"names"`
		Version  string  `json:"version"`
		Versions []named `json:"versions"`
	} `json:"spec"`
}

func (l *loader) addCRD(origin string, doc json.RawMessage) {
	var o crdOutline
	c := &crd{doc: doc}
	err := catalog.Decode(doc, &o)
	switch {
	case err != nil:
	case o.Kind != "CustomResourceDefinition" || o.Metadata.Name == "":
		err = errors.New("it is not a CustomResourceDefinition with a name")
	default:
		c.outline, err = json.Marshal(o)
	}
	if err != nil {
		l.builder.Report(catalog.Problem{Finding: finding.New(finding.CatalogFileInvalid, origin, "is left out: %v", err)})
		return
	}
	for _, version := range append(o.Spec.Versions, named{o.Spec.Version}) {
		// Two that differ are enough to know that the key is ambiguous.
		key := crdKey{o.Metadata.Name, version.Name}
		if held := l.crds[key]; len(held) == 0 || len(held) == 1 && held[0] != c && !bytes.Equal(held[0].doc, doc) {
			l.crds[key] = append(held, c)
		}
	}
}

// csv is one CSV of the list. Its edge is known even where it is broken, so
// that its channels stay whole.
type csv struct {
	origin string
	edge   catalog.Edge
	// docs are the CSV and then its CRDs.
	docs []json.RawMessage
	// outline is the bundle with outlines for CRDs. It is nil after a fault.
	outline *bundle.Bundle
	size    int
	fault   error
	// packages are those whose channels have reached it.
	packages map[string]bool
}

func (l *loader) addCSV(origin string, doc json.RawMessage) {
	var saved struct {
		Metadata struct {
			Name        string `json:"name"`
			Annotations struct {
				SkipRange string `json:"olm.skipRange"`
			} `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Version  json.RawMessage `json:"version"`
			Replaces string          `json:"replaces"`
			Skips    []string        `json:"skips"`
		} `json:"spec"`
	}
	err := catalog.Decode(doc, &saved)
	name := saved.Metadata.Name
	if name == "" {
		l.builder.Report(catalog.Problem{Finding: finding.New(finding.CatalogBundleInvalid, origin,
			"is left out: it is not a ClusterServiceVersion with a name")})
		return
	}
	if first := l.csvs[name]; first != nil {
		if !bytes.Equal(first.docs[0], doc) {
			first.fault = finding.New(finding.CatalogDuplicate, origin, "has the same name and other content").WithRemedy("keep one of the two")
		}
		return
	}
	c := &csv{origin: origin, docs: []json.RawMessage{doc}, size: len(doc), fault: err, packages: map[string]bool{}, edge: catalog.Edge{
		Name: name, Replaces: saved.Spec.Replaces, Skips: saved.Spec.Skips, SkipRange: saved.Metadata.Annotations.SkipRange,
	}}
	if err == nil && saved.Spec.Version == nil {
		c.fault = errors.New("it has no spec.version")
	}
	l.csvs[name] = c
}

// assemble joins a CSV with the CRDs that it owns, and checks the whole.
func (l *loader) assemble(c *csv) error {
	decoded, err := bundle.DecodeCSV("", c.docs[0])
	if err != nil {
		return err
	}
	outlines, taken := slices.Clone(c.docs), map[*crd]bool{}
	for _, owned := range decoded.Spec.CustomResourceDefinitions.Owned {
		d, err := l.crdFor(owned)
		if err != nil {
			return err
		}
		if !taken[d] {
			taken[d] = true
			c.docs, outlines = append(c.docs, d.doc), append(outlines, d.outline)
			c.size += len(d.outline)
		}
	}
	c.outline, err = bundle.FromDocuments("", outlines)
	return err
}

func (l *loader) crdFor(owned v1alpha1.CRDDescription) (*crd, error) {
	switch found := l.crds[crdKey{owned.Name, owned.Version}]; len(found) {
	case 0:
		return nil, finding.New(finding.BundleIncomplete, "", "it owns version %q of the CRD %s, which is not in %s", owned.Version, owned.Name, keyCRDs)
	case 1:
		return found[0], nil
	}
	return nil, finding.New(finding.BundleAmbiguous, "", "it owns version %q of the CRD %s, which is in %s twice with different content",
		owned.Version, owned.Name, keyCRDs)
}

// addBundle makes a CSV a bundle of a package, the first time that it is reached.
func (l *loader) addBundle(pkg string, c *csv) {
	if c.packages[pkg] {
		return
	}
	c.packages[pkg] = true
	if c.fault == nil && c.outline == nil {
		c.fault = l.assemble(c)
	}
	l.expanded += len(pkg) + c.size
	var properties []catalog.Property
	if c.fault == nil {
		properties, c.fault = c.outline.Properties(pkg)
	}
	if c.fault != nil {
		l.builder.Report(catalog.Problem{Package: pkg, Bundle: c.edge.Name, Finding: finding.New(finding.CatalogBundleInvalid, c.origin,
			"bundle %q is dropped", c.edge.Name).Because(finding.From(c.fault, finding.CatalogBundleInvalid, ""))})
		return
	}
	l.builder.From(c.origin).AddBundle(catalog.Bundle{
		Name: c.edge.Name, Package: pkg, Version: c.outline.CSV.Spec.Version.Version, Properties: properties,
	})
}
