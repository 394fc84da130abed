package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"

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
		return logr.FromSlogHandler(hushed{slog.NewTextHandler(out, options)}), nil
	case "json":
		return logr.FromSlogHandler(hushed{slog.NewJSONHandler(out, options)}), nil
	}
	return logr.Logger{}, fmt.Errorf("--log-format %q: want text or json", format)
}

// routine is what controller-runtime says for each controller and each watch:
// over a hundred lines at every start, which would bury the cause of a failed one.
var routine = []string{
	"Starting EventSource", "Starting Controller", "Starting workers",
	"Shutdown signal received, waiting for all workers to finish", "All workers finished",
}

// hushed moves routine lines to the debug level.
type hushed struct{ slog.Handler }

func (h hushed) Handle(ctx context.Context, record slog.Record) error {
	if slices.Contains(routine, record.Message) {
		if record.Level = slog.LevelDebug; !h.Enabled(ctx, record.Level) {
			return nil
		}
	}
	return h.Handler.Handle(ctx, record)
}

func (h hushed) WithAttrs(attrs []slog.Attr) slog.Handler { return hushed{h.Handler.WithAttrs(attrs)} }

func (h hushed) WithGroup(name string) slog.Handler { return hushed{h.Handler.WithGroup(name)} }
