package cli

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestConfirm(t *testing.T) {
	for _, tc := range []struct {
		typed                    string
		interactive, yes, goesOn bool
	}{
		{typed: "y\n", interactive: true, goesOn: true},
		{typed: " YES\r\n", interactive: true, goesOn: true},
		{typed: "\n", interactive: true},
		{typed: "yesterday\n", interactive: true},
		{typed: "", interactive: true},
		{typed: "n\n", interactive: true, yes: true, goesOn: true},
		{typed: "n\n", goesOn: true},
	} {
		var prompt bytes.Buffer
		a := &app{terminal: &terminal{in: strings.NewReader(tc.typed), err: &prompt, interactive: tc.interactive}, yes: tc.yes}
		err := a.confirm(t.Context(), "Go on?")
		if asked := prompt.Len() > 0; (err == nil) != tc.goesOn || asked != (tc.interactive && !tc.yes) {
			t.Errorf("%+v: prompt %q, error %v", tc, &prompt, err)
		}
	}
}

func TestOutputCannotSteerTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\x7f\r\n\tb é 😀"
	for _, format := range []string{"", formatJSON, formatYAML} {
		var out bytes.Buffer
		a := &app{terminal: &terminal{out: &out, err: &out}, output: format}
		err := a.result(hostile, func(p *page) {
			p.line("%s", hostile)
			p.table([][]string{{hostile, hostile}})
			a.report("", refusal("%s", hostile).Because(refusal("%s", hostile).WithRemedy("%s", hostile)))
		})
		if err != nil || strings.ContainsAny(out.String(), "\x1b\u009b\x7f\r\t") || !strings.Contains(out.String(), "é") {
			t.Errorf("format %q: %q, %v", format, &out, err)
		}
		var decoded string
		if format != "" {
			if err := yaml.Unmarshal(out.Bytes(), &decoded); err != nil || decoded != hostile {
				t.Errorf("format %q decodes to %q, %v", format, decoded, err)
			}
		}
	}
}

func TestClusterErrorsSayWhatToDo(t *testing.T) {
	answering := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", code) }
	}
	for want, handler := range map[string]http.HandlerFunc{
		"cannot reach the cluster":         nil,
		"does not accept your credentials": answering(http.StatusUnauthorized),
		"davit does not run":               answering(http.StatusNotFound),
		"does not answer":                  answering(http.StatusServiceUnavailable),
		"as a Kubernetes API server does":  answering(http.StatusOK),
		"timed out after 1s":               func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(handler)
			defer server.Close()
			if handler == nil {
				server.Close()
			}
			kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
			text := "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: '" + server.URL + "'}}]"
			if err := os.WriteFile(kubeconfig, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			args := []string{"davit", "search", "--kubeconfig", kubeconfig}
			timesOut := strings.HasPrefix(want, "timed out")
			if timesOut {
				args = append(args, "--timeout", "1s")
			}
			var stdout, stderr bytes.Buffer
			status := run(t.Context(), args, &terminal{out: &stdout, err: &stderr})
			if status != exitFailed || stdout.Len() > 0 || !strings.Contains(stderr.String(), want) || !strings.Contains(stderr.String(), "\nNext: ") {
				t.Errorf("status %d, stdout %q, stderr %q", status, &stdout, &stderr)
			}
		})
	}
}
