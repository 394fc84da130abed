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
	"slices"
	"syscall"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/netguard"
	"github.com/davit/davit/internal/registry"
)

const checkReachable = "check the registry's name, and that the manager can reach it, a mirror or a proxy"

// explain words a failed pull. It never passes a library's text on, since that
// may quote a response from any server that the manager can reach, and holds
// ports, addresses and signed URLs that differ at each attempt.
func explain(err error, host string) *finding.Finding {
	if f, ok := errors.AsType[*finding.Finding](err); ok {
		return f
	}
	// Where plain HTTP is allowed it is tried as well, and a server of HTTPS answers that with 400.
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if answer, ok := errors.AsType[*transport.Error](err); ok && !untrusted {
		return explainAnswer(answer)
	}
	if reason := netguard.Refused(err); reason != nil {
		return finding.New(finding.RegistryNotAllowed, "", "%v", reason).WithRemedy("use a registry at another address")
	}
	if errors.Is(err, errRateLimited) {
		return finding.New(finding.RegistryRateLimited, "", "%v", errRateLimited).
			WithRemedy("wait, since the pull is tried again when the registry allows it, or use a pull secret or a mirror")
	}
	// For a private address both schemes are tried. What happened to HTTPS
	// tells more than the refusal of plain HTTP, so it comes first.
	if errors.Is(err, http.ErrSchemeMismatch) {
		return refusePlainHTTP(host)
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
	if answer.StatusCode == http.StatusNotFound {
		return f.WithRemedy("check the repository and its tag or digest, or push the image")
	}
	return f.WithRemedy("wait for the registry to recover; the pull is tried again")
}

// explainDenial adds which credentials the registry turned down.
func explainDenial(f *finding.Finding, host string, tried []registry.Key, faults []string) {
	if len(tried) == 0 {
		f.Message += ", and no pull secret has credentials for it"
		f.Remedy = "check that the repository exists, and name a pull secret for " + host + " in the CatalogSource's spec.secrets"
	} else {
		var secrets []string
		for _, key := range tried {
			secrets = append(secrets, key.From)
		}
		f.Message += " to the credentials in " + finding.List(slices.Compact(secrets))
		f.Remedy = "check that the repository exists, and that those credentials are current and may read it"
	}
	if len(faults) > 0 {
		f.Message += " (" + finding.List(faults) + ")"
	}
}

// explainConnection returns nil unless err is trouble on the way to the registry.
func explainConnection(err error) *finding.Finding {
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failed("the registry's certificate %s", certificateFault(invalid.Err)).
			WithRemedy("give the registry a valid certificate, and the manager its authority with --registry-ca")
	}
	if refused, ok := errors.AsType[proxyError](err); ok {
		return failed("%v", refused).WithRemedy("check that the proxy allows the registry, and the credentials in HTTPS_PROXY")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "proxyconnect" {
		return failed("the proxy cannot be reached").WithRemedy("check the manager's HTTPS_PROXY and NO_PROXY")
	} else if ok && op.Op == "remote error" {
		return failed("the registry ended the TLS handshake (%v)", op.Err).WithRemedy("if it wants a client certificate, give the manager one in --hosts-dir")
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
