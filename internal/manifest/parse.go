package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	yaml "go.yaml.in/yaml/v2"
	yamlnode "go.yaml.in/yaml/v3"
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
	if docs, err := parseYAML(text); err == nil || errors.Is(err, ErrTooLarge) || errors.Is(err, errTooDeep) {
		return docs, err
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
			doc, err = toJSON(doc, 0)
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
	if err := checkAliases(text); err != nil {
		return nil, err
	}
	docs, err := decodeYAML[any](text)
	if err != nil {
		return nil, err
	}
	for i, doc := range docs {
		if docs[i], err = toJSON(doc, 0); err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	return docs, nil
}

// CheckSeparated refuses a document that is two objects run together, of which
// kubectl takes the last. It is for a file that Values has accepted.
func CheckSeparated(data []byte) error {
	text, err := toText(data)
	if err != nil {
		return err
	}
	for decoder := yamlnode.NewDecoder(bytes.NewReader(text)); ; {
		var doc yamlnode.Node
		if decoder.Decode(&doc) != nil {
			return nil // That is its end, or it is a stream of JSON, which needs no separators.
		}
		if len(doc.Content) == 0 || doc.Content[0].Kind != yamlnode.MappingNode {
			continue
		}
		lines := map[string]int{}
		for pair := range slices.Chunk(doc.Content[0].Content, 2) {
			key := pair[0]
			if first, again := lines[key.Value]; again {
				return fmt.Errorf(`line %d: the document has its %s in line %d already; is a "---" missing between two objects?`, key.Line, key.Value, first)
			}
			if key.Value == "kind" || key.Value == "metadata" {
				lines[key.Value] = key.Line
			}
		}
	}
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
	return fmt.Errorf("invalid YAML: %s", reword(text, strings.TrimPrefix(err.Error(), "yaml: ")))
}

var (
	// syntaxError matches the parser's syntax errors, for which it names any line but the first.
	syntaxError = regexp.MustCompile(`^(?:line (\d+): )?((?:found|did|could|mapping|block) .*)$`)
	// misplaced are those about a line that does not fit in, which it counts from 0.
	misplaced = []string{"did not find expected key", "did not find expected '-' indicator", "did not find expected <document start>"}
)

// reword gives the parser's message the line and the cause that an author looks for.
func reword(text []byte, message string) string {
	if strings.HasPrefix(message, "invalid map key") {
		return "a key is a list or a mapping, as in a {{ template }} that was not filled in"
	}
	parts := syntaxError.FindStringSubmatch(message)
	if parts == nil {
		return message
	}
	line, _ := strconv.Atoi(parts[1]) // It is 0 if none is named.
	problem := parts[2]
	if slices.Contains(misplaced, problem) {
		line++
	}
	line = max(line, 1)
	if problem == "found character that cannot start any token" && isTabbed(text, line) {
		problem = "a tab indents it, and YAML takes only spaces"
	}
	return fmt.Sprintf("line %d: %s", line, problem)
}

func isTabbed(text []byte, line int) bool {
	for content := range bytes.Lines(text) {
		if line--; line == 0 {
			return bytes.HasPrefix(bytes.TrimLeft(content, " "), []byte("\t"))
		}
	}
	return false
}

// toJSON gives the values of either parser one form, with string keys.
func toJSON(value any, depth int) (_ any, err error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	switch v := value.(type) {
	case map[any]any:
		return toObject(v, depth)
	case map[string]any:
		for key, inner := range v {
			if v[key], err = toJSON(inner, depth+1); err != nil {
				return nil, err
			}
		}
	case json.Number:
		return toNumber(v)
	case []any:
		for i := range v {
			if v[i], err = toJSON(v[i], depth+1); err != nil {
				return nil, err
			}
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return nil, fmt.Errorf("the number %v has no JSON form", v)
		}
		if v == 0 {
			return 0.0, nil // Written as -0, it would be read back as 0.
		}
	}
	return value, nil
}

// toNumber keeps as many digits as the YAML parser does, such as all of a schema's maximum for a uint64.
func toNumber(n json.Number) (any, error) {
	if signed, err := n.Int64(); err == nil {
		return signed, nil
	}
	if unsigned, err := strconv.ParseUint(n.String(), 10, 64); err == nil {
		return unsigned, nil
	}
	float, err := n.Float64()
	if err != nil {
		return nil, fmt.Errorf("the number %.40s is out of range", n)
	}
	return toJSON(float, 0)
}

func toObject(fields map[any]any, depth int) (_ map[string]any, err error) {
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
			if _, clash := object[name]; clash {
				return nil, fmt.Errorf("the key %s is there twice, as two kinds of number", name)
			}
		}
		if object[name], err = toJSON(value, depth+1); err != nil {
			return nil, err
		}
	}
	return object, nil
}
