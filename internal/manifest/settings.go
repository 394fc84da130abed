package manifest

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Settings decodes each document of a file that is no Kubernetes object into a
// T, by its yaml tags. A string gets the text as written: to JSON, the channel
// 4.10 would be the number 4.1. Empty documents are left out, and a List gives
// its items.
func Settings[T any](data []byte) ([]*T, error) {
	text, err := toText(data)
	if err != nil {
		return nil, err
	}
	// This applies the limits, and refuses a List whose items would be lost.
	if _, err := place(data); err != nil {
		return nil, err
	}
	docs, err := decodeYAML[settings[T]](jsonAsYAML(text))
	return flatten(nil, docs), err
}

// settings is a document: one T, a List, or nothing.
type settings[T any] struct {
	value *T
	items []settings[T]
}

func (s *settings[T]) UnmarshalYAML(decode func(any) error) error {
	var head struct{ Kind string }
	var list struct{ Items []settings[T] }
	if decode(&head) != nil || !strings.HasSuffix(head.Kind, "List") {
		return decode(&s.value)
	}
	err := decode(&list)
	s.items = list.Items
	return err
}

func flatten[T any](values []*T, docs []settings[T]) []*T {
	for _, doc := range docs {
		if doc.value != nil {
			values = append(values, doc.value)
		}
		values = flatten(values, doc.items)
	}
	return values
}

// jsonAsYAML rewrites a stream of JSON without what the YAML parser refuses:
// some escapes, and documents with no separator. It returns other text as it is.
func jsonAsYAML(text []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var out []byte
	for decoder.More() {
		var value any
		if decoder.Decode(&value) != nil {
			return text
		}
		doc, _ := Encode(value) // What came from JSON encodes.
		out = append(appendEscaped(append(out, "---\n"...), string(doc)), '\n')
	}
	return out
}
