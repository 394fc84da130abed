package sandbox

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/davit/davit/internal/finding"
)

const (
	excerptLines = 10
	excerptReach = 1 << 20 // bytes from the end of a log
)

// withLog returns an error that quotes the part of a log that should hold the cause.
func withLog(summary, path string) error {
	lines := excerpt(readTail(path))
	if len(lines) == 0 {
		return fmt.Errorf("%s; its log, %s, is empty", summary, path)
	}
	for i, line := range lines {
		lines[i] = finding.Printable(line)
	}
	return fmt.Errorf("%s; from %s:\n  %s", summary, path, strings.Join(lines, "\n  "))
}

// excerpt picks the last lines, or the start of a Go crash, whose end is only stacks.
func excerpt(log string) []string {
	lines := strings.FieldsFunc(log, func(r rune) bool { return r == '\n' })
	start := slices.IndexFunc(lines, func(line string) bool {
		return strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
	})
	if start < 0 {
		start = max(0, len(lines)-excerptLines)
	}
	return lines[start:min(len(lines), start+excerptLines)]
}

// readTail returns what it can: the failure that led here matters more than its own.
func readTail(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	_, _ = f.Seek(-excerptReach, io.SeekEnd) // A shorter file is read from its start.
	tail, _ := io.ReadAll(f)
	return string(tail)
}
