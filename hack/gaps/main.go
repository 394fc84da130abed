// Command gaps lists the lines of the conformance checklist that have neither a
// test nor a row in docs/compatibility.md. Run it from the root of the checkout.
// It exits with 1 if there are any, and with 2 if it cannot tell.
package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	entry   = regexp.MustCompile(`^(\d+)\. (.*)`)
	number  = regexp.MustCompile(`\d+`)
	testDef = regexp.MustCompile(`(?m)^func Test((?:\d+_)+)`)
	row     = regexp.MustCompile(`(?m)^\| *(\d+(?: *, *\d+)*) *\|`)
)

// places are where a line may be accounted for. Each pattern captures its numbers.
var places = map[string]*regexp.Regexp{
	"test/conformance/*_test.go": testDef,
	"test/cluster/*_test.go":     testDef,
	"docs/compatibility.md":      row,
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: gaps CHECKLIST")
		os.Exit(2)
	}
	checklist, err := os.ReadFile(os.Args[1])
	gaps := 0
	if err == nil {
		gaps, err = report(os.Stdout, os.DirFS("."), string(checklist))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gaps:", err)
		os.Exit(2)
	}
	os.Exit(min(gaps, 1))
}

type line struct {
	number        int
	section, text string
}

func parse(checklist string) (lines []line) {
	section := ""
	for text := range strings.Lines(checklist) {
		if name, isHeading := strings.CutPrefix(text, "## "); isHeading {
			section = strings.TrimSpace(name)
		} else if m := entry.FindStringSubmatch(text); m != nil {
			n, _ := strconv.Atoi(m[1]) // It is digits.
			lines = append(lines, line{n, section, m[2]})
		}
	}
	return lines
}

// claims returns, for each number that is accounted for, a file that does so.
func claims(repo fs.FS) (map[int]string, error) {
	out := map[int]string{}
	for glob, pattern := range places {
		files, _ := fs.Glob(repo, glob) // The globs are well-formed.
		for _, file := range files {
			text, err := fs.ReadFile(repo, file)
			if err != nil {
				return nil, err
			}
			for _, m := range pattern.FindAllStringSubmatch(string(text), -1) {
				for _, digits := range number.FindAllString(m[1], -1) {
					n, _ := strconv.Atoi(digits)
					out[n] = file
				}
			}
		}
	}
	return out, nil
}

// report prints the gaps, and returns how many there are.
func report(w io.Writer, repo fs.FS, checklist string) (int, error) {
	lines := parse(checklist)
	if len(lines) == 0 {
		return 0, errors.New("the checklist has no numbered lines")
	}
	claimed, err := claims(repo)
	if err != nil {
		return 0, err
	}
	for _, n := range slices.Sorted(maps.Keys(claimed)) {
		if !slices.ContainsFunc(lines, func(l line) bool { return l.number == n }) {
			return 0, fmt.Errorf("%s names line %d, which the checklist does not have", claimed[n], n)
		}
	}
	gaps := 0
	for _, l := range lines {
		if claimed[l.number] == "" {
			gaps++
			fmt.Fprintf(w, "%d (%s): %s\n", l.number, l.section, l.text)
		}
	}
	fmt.Fprintf(w, "%d of %d lines have neither a test nor a documented difference.\n", gaps, len(lines))
	return gaps, nil
}
