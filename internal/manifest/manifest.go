// Package manifest turns YAML or JSON files into JSON documents, with the
// meaning that kubectl gives them.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// Documents returns the documents of a YAML or JSON file in the form of
// Encode. Empty documents are left out, and a List gives its items.
func Documents(data []byte) ([]json.RawMessage, error) {
	values, err := Values(data)
	if err != nil {
		return nil, err
	}
	docs := make([]json.RawMessage, len(values))
	for i, value := range values {
		if docs[i], err = Encode(value); err != nil {
			return nil, err
		}
	}
	return docs, nil
}

// Values is Documents for callers that edit or pick: it returns them decoded,
// with objects as map[string]any and lists as []any.
func Values(data []byte) ([]any, error) {
	all, err := place(data)
	var values []any
	for _, placed := range all {
		values = append(values, placed.Value)
	}
	return values, err
}

// Placed is a value of a file, with where it stands.
type Placed struct {
	Value any
	// Place is "document 2", or "item 3 of document 2". Empty documents count.
	Place string
}

// Objects is Values for a file of which no object may get lost. It refuses what CheckSeparated does.
func Objects(data []byte) ([]Placed, error) {
	values, err := place(data)
	if err == nil {
		err = CheckSeparated(data)
	}
	if err != nil {
		return nil, err
	}
	return values, nil
}

func place(data []byte) (values []Placed, _ error) {
	text, err := toText(data)
	if err != nil {
		return nil, err
	}
	docs, err := parse(text)
	for i := 0; i < len(docs) && err == nil; i++ {
		values, err = appendItems(values, docs[i], fmt.Sprint("document ", i+1))
	}
	return values, err
}

// Encode returns compact JSON with sorted keys, so that the same content gives
// the same bytes however it was saved.
func Encode(value any) (json.RawMessage, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("has no JSON form: %w", err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}

// Canonical returns one JSON value in the form of Encode, with its numbers as
// they are written. It is for JSON that is no file, such as an annotation's,
// and so applies the limit on nesting.
func Canonical(raw json.RawMessage) (json.RawMessage, error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var value any
	if !json.Valid(raw) || decoder.Decode(&value) != nil {
		return nil, errors.New("its value is not JSON")
	}
	if nestedDeeper(value, maxDepth) {
		return nil, errTooDeep
	}
	return Encode(value)
}

func nestedDeeper(value any, levels int) bool {
	list, _ := value.([]any)
	if fields, isObject := value.(map[string]any); isObject {
		list = slices.Collect(maps.Values(fields))
	}
	return levels < 0 || slices.ContainsFunc(list, func(inner any) bool { return nestedDeeper(inner, levels-1) })
}

// isList tells a wrapper from an object whose kind is or ends in List. Go writes
// the items of an empty one as null. One that leaves them out must hold nothing
// else, or that would be lost.
func isList(kind string, keys iter.Seq[string], listOrNull bool) bool {
	if !listOrNull || !strings.HasSuffix(kind, "List") {
		return false
	}
	bare := kind == "List"
	for key := range keys {
		if key == "items" {
			return true
		}
		bare = bare && (key == "apiVersion" || key == "kind" || key == "metadata")
	}
	return bare
}

// appendItems appends doc, or what it wraps if it is a List.
func appendItems(values []Placed, doc any, at string) (_ []Placed, err error) {
	if doc == nil {
		return values, nil
	}
	object, _ := doc.(map[string]any)
	kind, _ := object["kind"].(string)
	items, hasItems := object["items"].([]any)
	if !isList(kind, maps.Keys(object), hasItems || object["items"] == nil) {
		if kind == "List" && object["apiVersion"] == "v1" {
			return nil, fmt.Errorf(`%s is a List, but has no list under the key "items"`, at)
		}
		return append(values, Placed{doc, at}), nil
	}
	itemKind := strings.TrimSuffix(kind, "List")
	for i, item := range items {
		// The API server leaves the type out of the items of a typed list.
		if fields, ok := item.(map[string]any); ok && itemKind != "" && fields["kind"] == nil {
			fields["kind"], fields["apiVersion"] = itemKind, object["apiVersion"]
		}
		if values, err = appendItems(values, item, fmt.Sprintf("item %d of %.60s", i+1, at)); err != nil {
			return nil, err
		}
	}
	return values, nil
}
