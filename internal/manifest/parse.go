package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	yaml "go.yaml.in/yaml/v2"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// parse returns every document of text, empty ones included.
func parse(text []byte) ([]any, error) {
	if !utilyaml.IsJSONBuffer(text) {
		return parseYAML(text)
	}
	docs, jsonErr := parseJSON(text)
	if jsonErr == nil {
		return docs, nil
	}
	// YAML in flow style starts with a brace too.
	if docs, err := parseYAML(text); err == nil {
		return docs, nil
	}
	return nil, jsonErr
}

func parseJSON(text []byte) ([]any, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var docs []any
	for {
		var doc any
		start := decoder.InputOffset()
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return docs, nil
		}
		if err == nil {
			err = utiljson.ConvertInterfaceNumbers(&doc, 0)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: invalid JSON: %w", lineAt(text, jsonErrorOffset(text, int(start))), err)
		}
		docs = append(docs, doc)
	}
}

// jsonErrorOffset finds the fault in the document at start. A Decoder's own
// offset leaves out the space between documents.
func jsonErrorOffset(text []byte, start int) int {
	err := json.Unmarshal(text[start:], new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return start + max(int(syntax.Offset)-1, 0)
	}
	return start
}

// parseYAML uses the parser that kubectl uses. So the last of two equal keys
// wins, yes and no are booleans, and a timestamp stays the text that it is.
func parseYAML(text []byte) ([]any, error) {
	docs, err := decodeYAML[any](text)
	if err != nil {
		return nil, err
	}
	// An escape in quotes can stand for more bytes than it takes.
	c := converter{budget: max(MaxSize, 2*len(text))}
	for i, doc := range docs {
		if docs[i], err = c.toJSON(doc); err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	return docs, nil
}

func decodeYAML[T any](text []byte) ([]T, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var docs []T
	for {
		var doc T
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return docs, nil
		}
		if err != nil {
			return nil, yamlError(text, err)
		}
		docs = append(docs, doc)
	}
}

var plainWords = strings.NewReplacer("cannot unmarshal", "unexpected", "!!map", "mapping", "!!seq", "list", "!!str", "text", "!!", "")

func isControl(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }

func yamlError(text []byte, err error) error {
	if mismatch, ok := errors.AsType[*yaml.TypeError](err); ok {
		// What follows "into" is a Go type, which means nothing to the author.
		found, _, _ := strings.Cut(mismatch.Errors[0], " into ")
		return errors.New(plainWords.Replace(found))
	}
	// The parser does not say where this one is.
	if at := bytes.IndexFunc(text, isControl); at >= 0 && strings.Contains(err.Error(), "control characters") {
		r, _ := utf8.DecodeRune(text[at:])
		return fmt.Errorf("line %d: the control character %U is not allowed", lineAt(text, at), r)
	}
	return fmt.Errorf("invalid YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
}

// converter gives YAML values string keys. The parser bounds how many values
// aliases may repeat; budget bounds their bytes.
type converter struct{ budget int }

func (c *converter) toJSON(value any) (_ any, err error) {
	switch v := value.(type) {
	case map[any]any:
		return c.object(v)
	case []any:
		for i := range v {
			if v[i], err = c.toJSON(v[i]); err != nil {
				return nil, err
			}
		}
	case string:
		return value, c.spend(v)
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return nil, fmt.Errorf("the number %v has no JSON form", v)
		}
	}
	return value, nil
}

func (c *converter) object(fields map[any]any) (_ map[string]any, err error) {
	object := make(map[string]any, len(fields))
	for key, value := range fields {
		if key == nil {
			return nil, errors.New("a key is null")
		}
		name, isText := key.(string)
		if !isText {
			name = fmt.Sprint(key)
			// Which of the two came last is not known any more.
			if _, clash := fields[name]; clash {
				return nil, fmt.Errorf("the key %s is there both with and without quotes", name)
			}
		}
		if err := c.spend(name); err != nil {
			return nil, err
		}
		if object[name], err = c.toJSON(value); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func (c *converter) spend(text string) error {
	if c.budget -= len(text); c.budget < 0 {
		return fmt.Errorf("with its aliases expanded, the file %w", ErrTooLarge)
	}
	return nil
}
