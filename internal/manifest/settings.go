package manifest

import (
	"bytes"
	"encoding/json"
	"slices"
)

// Settings decodes each document of a file that is no Kubernetes object into a
// T, by its yaml tags. A string gets the text as written: to JSON, the channel
// 4.10 would be the number 4.1. Empty documents are left out.
func Settings[T any](data []byte) ([]*T, error) {
	text, err := toText(data)
	if err != nil {
		return nil, err
	}
	// This applies the limits.
	if _, err := parse(text); err != nil {
		return nil, err
	}
	docs, err := decodeYAML[*T](jsonAsYAML(text))
	return slices.DeleteFunc(docs, func(doc *T) bool { return doc == nil }), err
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
		out = append(append(append(out, "---\n"...), doc...), '\n')
	}
	return out
}
