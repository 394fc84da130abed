package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/oci"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/appregistry"
	"github.com/davit/davit/internal/source/unpack"
)

// appRegistryPrefix is followed by ENDPOINT/NAMESPACE.
const appRegistryPrefix = "appregistry:"

func (r *Reader) download(ctx context.Context, reference string) (Place, error) {
	at := Place{Name: reference, IsDir: true}
	address := strings.TrimRight(strings.TrimPrefix(reference, appRegistryPrefix), "/")
	last := max(0, strings.LastIndex(address, "/"))
	order, err := appregistry.NewOrder(address[:last], strings.TrimPrefix(address[last:], "/"))
	if err != nil {
		// The reference may hold a password.
		return at, finding.New(finding.SourceSpecInvalid, "", "an app registry is written as in %shttps://quay.io/cnr/NAMESPACE: %v", appRegistryPrefix, err)
	}
	c := appregistry.Client{Order: order, Transport: r.Client.Transport(), TokenFrom: "--token-file", Explain: func(err error) *finding.Finding {
		return &finding.Finding{Code: finding.AppRegistryFailed, Message: err.Error(), Remedy: oci.Remedy(err)}
	}}
	if c.Token, err = r.token(order.Host()); err != nil {
		return at, fmt.Errorf("--token-file: %w", err)
	}
	dir, err := r.TempDir()
	if err != nil {
		return at, err
	}
	at.releases, err = c.Fetch(ctx, unpack.Store{Dir: dir}, unpack.Entry{})
	at.Path = at.releases.Files()
	return at, err
}

func (r *Reader) token(host string) (string, error) {
	switch {
	case r.TokenFile == "":
		return "", nil
	case r.tokenHost != "" && r.tokenHost != host:
		return "", errors.New("a token is for one registry, and the references name two")
	}
	r.tokenHost = host
	file, err := os.Open(r.TokenFile)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(file, appregistry.MaxToken+1))
	if err != nil {
		return "", err
	}
	return appregistry.ParseToken(data)
}

func appRegistry(ctx context.Context, at Place) (*config.Catalog, error) {
	if at.releases.Dir == "" {
		return nil, nil
	}
	s, err := appregistry.Open(ctx, at.releases)
	if err != nil {
		return nil, err
	}
	return config.FromSnapshot(at.Name, s), nil
}
