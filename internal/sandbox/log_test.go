package sandbox

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWithLogQuotesTheCause(t *testing.T) {
	noise := strings.Repeat("noise\n", excerptReach)
	for name, tc := range map[string]struct{ log, want string }{
		"empty":              {"", "is empty"},
		"last line":          {noise + "the cause\n", "the cause"},
		"crash":              {noise + "panic: the cause\n" + strings.Repeat("frame\n", 100), "panic: the cause"},
		"terminal sequences": {"\x1b[2Jthe cause", "[2Jthe cause"},
	} {
		path := filepath.Join(t.TempDir(), "log")
		if err := os.WriteFile(path, []byte(tc.log), 0o600); err != nil {
			t.Fatal(err)
		}
		got := withLog("it ended", path).Error()
		if !strings.Contains(got, tc.want) || strings.Count(got, "\n") > excerptLines || strings.Contains(got, "\x1b") {
			t.Errorf("%s: got %q, want a few printable lines with %q", name, got, tc.want)
		}
	}
}
