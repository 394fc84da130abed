package manifest

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxSize bounds a file, and the text that its aliases expand to. The API
	// server takes no object over 3 MiB.
	MaxSize = 16 << 20
	// maxValues bounds the parser's memory, which follows the number of values
	// and not of bytes. A CRD of 2.5 MB has under 100,000.
	maxValues = 1_000_000
	// maxDepth bounds indented output, which grows with the square of the nesting.
	maxDepth = 256
)

// ErrTooLarge is returned for a file over MaxSize.
var ErrTooLarge = fmt.Errorf("is larger than the limit of %d MiB", MaxSize>>20)

var errTooDeep = fmt.Errorf("a value is nested deeper than the limit of %d levels", maxDepth)

// Text returns data as UTF-8, by its byte order mark if it has one.
func Text(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // Broken UTF-16 becomes U+FFFD, and no error.
	return text
}

// toText returns data as UTF-8 without byte order marks, if it is within the limits.
func toText(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, ErrTooLarge
	}
	text := Text(data)
	if !utf8.Valid(text) {
		_, valid, _ := transform.Bytes(encoding.UTF8Validator, text) // It stops at the fault.
		return nil, fmt.Errorf("line %d: not valid UTF-8", lineAt(text, valid))
	}
	// Files that were joined each bring their mark.
	for _, end := range []string{"\n", "\r"} {
		if marked := []byte(end + "\ufeff"); bytes.Contains(text, marked) {
			text = bytes.ReplaceAll(text, marked, []byte(end))
		}
	}
	// Each value but the first comes after one of these.
	values := 0
	for _, mark := range []string{"\n", "\r", ",", "[", "{", "- ", "? "} {
		values += bytes.Count(text, []byte(mark))
	}
	if values-bytes.Count(text, []byte("\r\n")) > maxValues {
		return nil, fmt.Errorf("has more than the limit of %d lines and list items", maxValues)
	}
	return text, nil
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}
