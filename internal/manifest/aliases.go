package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	yamlnode "go.yaml.in/yaml/v3"
)

// checkAliases refuses a file whose aliases expand past MaxSize. The decoder
// bounds how many values they repeat but not how many bytes, and has no way to
// show a document unexpanded, which its successor has.
func checkAliases(text []byte) error {
	if !mayHaveAliases(text) {
		return nil
	}
	sizes, total := expandedSizes{}, 0
	for decoder := yamlnode.NewDecoder(bytes.NewReader(text)); total <= MaxSize; {
		var doc yamlnode.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return yamlError(text, err)
		}
		total += sizes.of(&doc)
	}
	return fmt.Errorf("with its aliases expanded, the file %w", ErrTooLarge)
}

// expandedSizes remembers the size of each anchored node.
type expandedSizes map[*yamlnode.Node]int

func (s expandedSizes) of(node *yamlnode.Node) int {
	if node.Alias != nil {
		return s[node.Alias]
	}
	size := 1 + len(node.Value)
	for _, child := range node.Content {
		size = min(size+s.of(child), MaxSize+1)
	}
	if node.Anchor != "" {
		s[node] = size
	}
	return size
}

// mayHaveAliases reports whether some name follows both an & and a *.
func mayHaveAliases(text []byte) bool {
	anchors := map[string]bool{}
	for part := range afterEach(text, "&") {
		anchors[string(leadingName(part))] = true
	}
	for part := range afterEach(text, "*") {
		if name := leadingName(part); len(name) > 0 && anchors[string(name)] {
			return true
		}
	}
	return false
}

func afterEach(text []byte, mark string) iter.Seq[[]byte] {
	_, rest, _ := bytes.Cut(text, []byte(mark))
	return bytes.SplitSeq(rest, []byte(mark))
}

func leadingName(text []byte) []byte {
	return text[:len(text)-len(bytes.TrimLeft(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"))]
}
