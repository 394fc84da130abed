package bundle

import (
	"bytes"
	"slices"
)

// minSkipped is the size from which a CRD's schemas are not parsed for a
// Summary. Such schemas are most of the bytes of real bundles, and a program
// writes them. The files that people edit by hand are smaller, and checked whole.
const minSkipped = 32 << 10

// parseWithoutSchemas is parseObjects, but may leave out the schemas of CRDs.
func parseWithoutSchemas(f file) ([]Manifest, error) {
	if len(f.data) < minSkipped {
		return parseObjects(f)
	}
	short := cutSchemas(f.data)
	// An alias could refer to an anchor in what was cut.
	if len(short) == len(f.data) || bytes.Contains(short, []byte(" *")) {
		return parseObjects(f)
	}
	objects, err := parseObjects(file{f.name, short})
	if err != nil || slices.ContainsFunc(objects, func(m Manifest) bool { return m.GVK.GroupKind() != crdKind }) {
		return parseObjects(f)
	}
	return objects, nil
}

// cutSchemas drops the lines that are indented below a key openAPIV3Schema.
func cutSchemas(data []byte) []byte {
	var kept []byte
	schemaIndent := -1
	for line := range bytes.Lines(data) {
		indent := 0
		for indent < len(line) && line[indent] == ' ' {
			indent++
		}
		if schemaIndent >= 0 && indent > schemaIndent {
			continue
		}
		switch text := bytes.TrimRight(line[indent:], " \r\n"); {
		case string(text) == "openAPIV3Schema:":
			schemaIndent = indent
		case len(text) > 0 && text[0] != '#':
			schemaIndent = -1
		}
		kept = append(kept, line...)
	}
	return kept
}
