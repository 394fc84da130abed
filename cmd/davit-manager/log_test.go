package main

import (
	"errors"
	"strings"
	"testing"
)

func TestLogLevelsAndFormats(t *testing.T) {
	for _, c := range []struct {
		level, format string
		lines         int
		want          string
	}{
		{"error", "text", 1, `msg=Failed controller=csv err="two\nlines"`},
		{"info", "json", 2, `"msg":"Installed","controller":"csv"`},
		{"debug", "text", 4, `level=DEBUG msg="Starting workers"`},
	} {
		var out strings.Builder
		log, err := newLogger(&out, c.level, c.format)
		if err != nil {
			t.Fatal(err)
		}
		log = log.WithValues("controller", "csv")
		log.V(8).Info("Request Body")
		log.V(1).Info("Detail")
		log.Info("Starting workers")
		log.Info("Installed")
		log.Error(errors.New("two\nlines"), "Failed")
		if got := out.String(); strings.Count(got, "\n") != c.lines || !strings.Contains(got, c.want) {
			t.Errorf("%s as %s: want %d lines with %s, got:\n%s", c.level, c.format, c.lines, c.want, got)
		}
	}
}

func TestBadMonitoringFlags(t *testing.T) {
	for flag, want := range map[string]string{
		"--log-level=loud":       "debug, info or error",
		"--log-format=xml":       "text or json",
		"--metrics-url-file=url": "needs --metrics-address",
	} {
		if _, err := parse([]string{flag}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flag, err, want)
		}
	}
}
