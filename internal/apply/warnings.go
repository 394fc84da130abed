package apply

import (
	"context"
	"net/http"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

type warningsKey struct{}

// Listening returns a context whose writes, made one at a time, add what the
// API server warns of to warnings.
func Listening(ctx context.Context, warnings *[]string) context.Context {
	return context.WithValue(ctx, warningsKey{}, warnings)
}

func noteWarnings(req *http.Request, response *http.Response) {
	into, _ := req.Context().Value(warningsKey{}).(*[]string)
	if into == nil || req.Method == http.MethodGet {
		return
	}
	headers, _ := utilnet.ParseWarningHeaders(response.Header.Values("Warning")) // Malformed ones are left out.
	for _, header := range headers {
		if !slices.Contains(*into, header.Text) {
			*into = append(*into, header.Text)
		}
	}
}
