package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"syscall"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/davit/davit/internal/finding"
)

const checkReachable = "check the registry's name, and that the manager can reach it directly: this version uses no mirror or proxy"

// explain words a failed pull. It never passes a library's text on, since that
// may quote a response from any server that the manager can reach, and holds
// ports, addresses and signed URLs that differ at each attempt.
func explain(err error, registry string) *finding.Finding {
	if f, ok := errors.AsType[*finding.Finding](err); ok {
		return f
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		return explainAnswer(answer)
	}
	if errors.Is(err, errAddress) {
		return finding.New(finding.RegistryNotAllowed, "", "%v", errAddress).WithRemedy("use a registry at another address")
	}
	// For a private address both schemes are tried. What happened to HTTPS
	// tells more than the refusal of plain HTTP, so it comes first.
	if errors.Is(err, http.ErrSchemeMismatch) {
		return refusePlainHTTP(registry)
	}
	if f := explainConnection(err); f != nil {
		return f
	}
	if plain, ok := errors.AsType[plainHTTPError](err); ok {
		return refusePlainHTTP(plain.host)
	}
	if errors.Is(err, remote.ErrSchema1) {
		return failed("its manifest has Docker's schema 1, which is not supported").WithRemedy("push it again with a current tool")
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return failed("a request to the registry failed, or was redirected to a private address").WithRemedy(checkReachable)
	}
	return failed("the registry's answer is not a valid token, manifest or image configuration").WithRemedy("check that another client can pull the image")
}

func failed(format string, args ...any) *finding.Finding {
	return finding.New(finding.ImagePullFailed, "", format, args...)
}

func refusePlainHTTP(host string) *finding.Finding {
	return finding.New(finding.RegistryNotAllowed, "", "%v", plainHTTPError{host: host}).
		WithRemedy("serve the registry over HTTPS, or start the manager with --insecure-registry %s", host)
}

// errorCode is the form that the distribution specification gives to codes.
var errorCode = regexp.MustCompile(`^[A-Z_]{1,40}$`)

func explainAnswer(answer *transport.Error) *finding.Finding {
	status := fmt.Sprintf("%d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	if len(answer.Errors) > 0 && errorCode.MatchString(string(answer.Errors[0].Code)) {
		status += fmt.Sprintf(" (%s)", answer.Errors[0].Code)
	}
	f := failed("the registry answered %s", status)
	switch answer.StatusCode {
	case http.StatusNotFound:
		return f.WithRemedy("check the repository and its tag or digest, or push the image")
	case http.StatusUnauthorized, http.StatusForbidden:
		return f.WithRemedy("check that the repository exists and is public: pull secrets are not supported by this version")
	}
	return f.WithRemedy("wait for the registry to recover; the pull is tried again")
}

// explainConnection returns nil unless err is trouble on the way to the registry.
func explainConnection(err error) *finding.Finding {
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failed("the registry's certificate %s", certificateFault(invalid.Err)).
			WithRemedy("give the registry a valid certificate from an authority that the manager trusts")
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return failed("the name %s does not resolve", lookup.Name).WithRemedy(checkReachable)
	}
	for _, own := range []error{errStalled, errRedirects, errDocument} {
		if errors.Is(err, own) {
			return failed("%v", own).WithRemedy(checkReachable)
		}
	}
	if errors.Is(err, context.Canceled) {
		return failed("the pull was cancelled")
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return failed("%v", errStalled).WithRemedy(checkReachable)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return failed("the registry's answer was cut short").WithRemedy(checkReachable)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return failed("the registry cannot be reached: %v", errno).WithRemedy(checkReachable)
	}
	return nil
}

func certificateFault(err error) string {
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "is for another name"
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return "has expired or is not valid yet"
	}
	return "is not trusted"
}
