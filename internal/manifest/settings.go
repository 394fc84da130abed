package manifest

import "slices"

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
	docs, err := decodeYAML[*T](text)
	return slices.DeleteFunc(docs, func(doc *T) bool { return doc == nil }), err
}
