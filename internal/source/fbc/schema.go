package fbc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/spool"
)

const (
	schemaPackage      = "olm.package"
	schemaChannel      = "olm.channel"
	schemaBundle       = "olm.bundle"
	schemaDeprecations = "olm.deprecations"
)

// maxFaults is how many unreadable documents of a file are reported one by one.
const maxFaults = 10

// parser makes the records of one file.
type parser struct {
	name            string
	emit            func(record) error
	objects, faults int
}

// parseFile returns the errors of r and of emit. Any other is in a record.
func parseFile(name string, r io.Reader, emit func(record) error) error {
	p := &parser{name: name, emit: emit}
	if err := split(r, unwrap, p.document); err != nil || p.faults <= maxFaults {
		return err
	}
	return emit(record{Fault: finding.New(finding.CatalogFileInvalid, name, "%d more documents cannot be read", p.faults-maxFaults)})
}

// header is what all schemas share.
type header struct {
	Schema  string `json:"schema"`
	Package string `json:"package"`
	Name    string `json:"name"`
}

func (p *parser) document(doc document) error {
	if doc.err != nil {
		return p.fault(doc, doc.err)
	}
	var h header
	err := catalog.Decode(doc.json, &h)
	if h.Schema == "" && !doc.unwrapped {
		return unwrap(doc.json, p.document)
	}
	p.objects++
	if h.Schema == "" {
		return p.fault(doc, fmt.Errorf("document %d is not an object with a schema", p.objects))
	}
	r := record{Schema: h.Schema, Package: h.Package, Name: h.Name, Size: len(doc.json)}
	if err != nil && r.Name == "" {
		r.Name = unquotedName(doc.json)
	}
	r.fill(p.name, doc.json, err)
	return p.emit(r)
}

// unquotedName returns a name that is a number, for the message that asks for quotes.
func unquotedName(doc json.RawMessage) string {
	var h struct {
		Name json.Number `json:"name"`
	}
	_ = json.Unmarshal(doc, &h) // A name of any other type stays empty.
	return h.Name.String()
}

func (p *parser) fault(doc document, err error) error {
	r := record{Size: len(doc.json)}
	if p.faults++; p.faults <= maxFaults {
		r.Fault = finding.New(finding.CatalogFileInvalid, p.name, "%v", err)
	}
	return p.emit(r)
}

// fill reads the fields of r's schema. headerErr is the fault in those that it has.
func (r *record) fill(file string, doc json.RawMessage, headerErr error) {
	var code finding.Code
	var read func(file string, doc json.RawMessage) error
	switch r.Schema {
	case schemaPackage:
		r.Package = r.Name
		code, read = finding.CatalogPackageInvalid, r.readPackage
	case schemaChannel:
		code, read = finding.CatalogChannelInvalid, r.readChannel
	case schemaBundle:
		code, read = finding.CatalogBundleInvalid, r.readBundle
	case schemaDeprecations:
		r.Name = r.Package
		code, read = finding.CatalogDeprecationInvalid, r.readDeprecations
	default:
		return
	}
	err := headerErr
	switch {
	case err != nil:
	case r.Package == "":
		err = errors.New("it names no package")
	default:
		err = read(file, doc)
	}
	if err != nil {
		r.Fault = failure(code, file, err, "the %s object %q is dropped", r.Schema, r.Name)
	}
}

// failure says what err has cost.
func failure(code finding.Code, file string, err error, format string, args ...any) *finding.Finding {
	if cause, ok := errors.AsType[*finding.Finding](err); ok {
		return finding.New(code, file, format, args...).Because(cause)
	}
	return finding.New(code, file, "%s: %v", fmt.Sprintf(format, args...), err)
}

func (r *record) readPackage(_ string, doc json.RawMessage) error {
	var p struct {
		DefaultChannel string          `json:"defaultChannel"`
		Description    string          `json:"description"`
		Icon           json.RawMessage `json:"icon"`
	}
	err := catalog.Decode(doc, &p)
	if r.DefaultChannel = p.DefaultChannel; err == nil {
		var icon v1alpha1.Icon
		_ = json.Unmarshal(p.Icon, &icon) // A package is not lost over its picture.
		r.Content, err = spool.Package(p.Description, source.IconOf(icon))
	}
	return err
}

func (r *record) readChannel(_ string, doc json.RawMessage) error {
	var c struct {
		Entries []catalog.Edge `json:"entries"`
	}
	err := catalog.Decode(doc, &c)
	r.Edges = c.Entries
	return err
}

func (r *record) readDeprecations(file string, doc json.RawMessage) error {
	var d struct {
		Entries []struct {
			Reference header `json:"reference"`
			Message   string `json:"message"`
		} `json:"entries"`
	}
	if err := catalog.Decode(doc, &d); err != nil {
		return err
	}
	var ignored []string
	for i, e := range d.Entries {
		switch ref := e.Reference; {
		case ref.Schema == schemaPackage && (ref.Name == "" || ref.Name == r.Package):
			r.Notices = append(r.Notices, notice{Message: e.Message})
		case ref.Schema == schemaChannel && ref.Name != "":
			r.Notices = append(r.Notices, notice{Channel: ref.Name, Message: e.Message})
		case ref.Schema == schemaBundle && ref.Name != "":
			r.Notices = append(r.Notices, notice{Bundle: ref.Name, Message: e.Message})
		default:
			ignored = append(ignored, fmt.Sprint("entry ", i+1))
		}
	}
	if len(ignored) > 0 {
		r.Fault = finding.New(finding.CatalogDeprecationInvalid, file, "some deprecations of package %q refer to nothing and are ignored: %s",
			r.Package, finding.List(ignored)).WithRemedy("refer to olm.package, or by name to an olm.channel or olm.bundle").AsWarning()
	}
	return nil
}
