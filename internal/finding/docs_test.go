package finding

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// declaredCodes returns the value of each constant of type Code in this package.
func declaredCodes(t *testing.T) []string {
	files, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	var codes []string
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok {
				continue
			}
			if typ, ok := spec.Type.(*ast.Ident); !ok || typ.Name != "Code" {
				if strings.HasPrefix(name, "codes_") {
					t.Errorf("%s: %s is not declared as a Code", name, spec.Names[0])
				}
				continue
			}
			for i, value := range spec.Values {
				code := spec.Names[i].Name
				if literal, ok := value.(*ast.BasicLit); !ok || literal.Value != strconv.Quote(code) {
					t.Errorf("%s: the value of %s is not its name", name, code)
				}
				codes = append(codes, code)
			}
		}
	}
	return codes
}

func TestEachCodeHasOneEntryInTheDocs(t *testing.T) {
	data, err := os.ReadFile("../../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	codes := declaredCodes(t)
	documented := map[string]bool{}
	for _, entry := range strings.Split(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n### ")[1:] {
		entry, _, _ = strings.Cut(entry, "\n## ")
		code, body, _ := strings.Cut(entry, "\n")
		meaning, next, _ := strings.Cut(body, "**Next:**")
		switch {
		case !slices.Contains(codes, code):
			t.Errorf("docs/findings.md has an entry for %s, which is no code", code)
		case documented[code]:
			t.Errorf("docs/findings.md has two entries for %s", code)
		case strings.TrimSpace(meaning) == "" || strings.TrimSpace(next) == "":
			t.Errorf("the entry for %s needs a meaning, and then a paragraph that starts with **Next:**", code)
		}
		documented[code] = true
	}
	for _, code := range codes {
		if !documented[code] {
			t.Errorf("docs/findings.md lacks the heading \"### %s\"", code)
		}
	}
}
