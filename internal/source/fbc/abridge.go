package fbc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"slices"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/manifest"
)

// splitAbridged is split without the values of olm.csv.metadata. It finds them
// by their indentation, which takes a fraction of the time that parsing does.
func splitAbridged(r io.Reader, visit func(document) error) error {
	const indented = "{\n  "
	text := bufio.NewReaderSize(r, 64<<10)
	// In indented JSON, lines tell where the documents end, as in YAML.
	if start, _ := text.Peek(len(indented)); string(start) == indented { // Any fault comes again.
		return splitYAML(text, 1, unwrapAbridgedJSON, visit)
	}
	return split(text, unwrapAbridgedYAML, visit)
}

func unwrapAbridgedJSON(text []byte, visit func(document) error) error {
	if short := abridgeJSON(text); len(text) <= manifest.MaxSize && bytes.Count(short, []byte(",")) <= maxItems && json.Valid(short) {
		return visit(document{json: short, whole: text})
	}
	return unwrap(text, visit)
}

// abridgeJSON returns a copy of text, in which a value of olm.csv.metadata that is
// indented as opm writes it has become null. No JSON string spans lines.
func abridgeJSON(text []byte) []byte {
	const item = `"type": "` + catalog.PropertyCSVMetadata + `",` + "\n"
	at := bytes.Index(text, []byte(item))
	if at < 0 {
		return bytes.Clone(text)
	}
	indent := string(text[bytes.LastIndexByte(text[:at], '\n')+1 : at])
	value, found := bytes.CutPrefix(text[at+len(item):], []byte(indent+`"value": {`+"\n"))
	rest, ended := bytes.CutPrefix(skipDeeper(value, indent+" "), []byte(indent+"}\n"))
	if !found || !ended {
		return bytes.Clone(text)
	}
	return slices.Concat(text[:at+len(item)], []byte(`"value": null`), rest)
}

// unwrapAbridgedYAML parses the whole text unless the cut has left exactly what it should.
func unwrapAbridgedYAML(text []byte, visit func(document) error) error {
	const emptied = `{"type":"` + catalog.PropertyCSVMetadata + `","value":null}`
	if short := abridgeYAML(text); short != nil && len(text) <= manifest.MaxSize {
		if docs, err := manifest.Documents(short); err == nil && len(docs) == 1 && bytes.Contains(docs[0], []byte(emptied)) {
			return visit(document{json: docs[0], unwrapped: true, whole: text})
		}
	}
	return unwrap(text, visit)
}

// abridgeYAML cuts the value of olm.csv.metadata out of block YAML as opm writes it.
// It returns nil for any other text.
func abridgeYAML(text []byte) []byte {
	const item = "- type: " + catalog.PropertyCSVMetadata
	at := bytes.Index(text, []byte(item))
	if at < 0 {
		return nil
	}
	indent := text[bytes.LastIndexByte(text[:at], '\n')+1 : at]
	tail, rest, _ := bytes.Cut(text[at+len(item):], newline)
	key, rest, _ := bytes.Cut(rest, newline)
	if len(bytes.Trim(indent, " "))+len(bytes.TrimSpace(tail)) > 0 || string(bytes.TrimRight(key, " \r")) != string(indent)+"  value:" {
		return nil
	}
	return slices.Concat(text[:len(text)-len(rest)], skipDeeper(rest, string(indent)+"   "))
}

// skipDeeper returns text from the first line that is not blank and lacks the indent.
func skipDeeper(text []byte, indent string) []byte {
	prefix := []byte(indent)
	for line := range bytes.Lines(text) {
		if !bytes.HasPrefix(line, prefix) && len(bytes.TrimSpace(line)) > 0 {
			break
		}
		text = text[len(line):]
	}
	return text
}
