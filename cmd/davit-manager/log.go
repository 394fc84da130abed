package main

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/go-logr/logr"
)

// levels end at debug, which is verbosity 4. From 8 on, client-go would log
// the bodies of requests, and so Secrets.
var levels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "error": slog.LevelError}

func newLogger(out io.Writer, level, format string) (logr.Logger, error) {
	least, known := levels[level]
	if !known {
		return logr.Logger{}, fmt.Errorf("--log-level %q: want debug, info or error", level)
	}
	options := &slog.HandlerOptions{Level: least}
	switch format {
	case "text":
		return logr.FromSlogHandler(slog.NewTextHandler(out, options)), nil
	case "json":
		return logr.FromSlogHandler(slog.NewJSONHandler(out, options)), nil
	}
	return logr.Logger{}, fmt.Errorf("--log-format %q: want text or json", format)
}
