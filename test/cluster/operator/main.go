// Command operator is the real operator of the cluster tests.
//
// With no argument, it turns ready only while its account can list its own custom
// resources in the namespaces that it was told to watch, and so only if the whole
// install is right. With "serve", it answers webhooks and an APIService.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"time"
)

const account = "/var/run/secrets/kubernetes.io/serviceaccount/"

// group is the API group of Widgets.
var group = os.Getenv("GROUP")

func main() {
	api, err := newAPI()
	if err != nil {
		log.Fatal(err)
	}
	if slices.Contains(os.Args[1:], "serve") {
		if err := serve(api); err != nil {
			log.Fatal(err)
		}
		return
	}
	ready := func(w http.ResponseWriter, r *http.Request) {
		widgets := path.Join("/apis", group, "v1", "namespaces", os.Getenv("WATCH_NAMESPACE"), "widgets")
		if err := api.get(r.Context(), widgets, &struct{}{}); err != nil {
			log.Print(err)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
	server := &http.Server{Addr: ":8080", Handler: http.HandlerFunc(ready), ReadHeaderTimeout: time.Second}
	log.Fatal(server.ListenAndServe())
}

// apiClient reads from the cluster as the pod's account.
type apiClient struct{ http *http.Client }

func newAPI() (apiClient, error) {
	ca, err := os.ReadFile(account + "ca.crt")
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pool(ca)}}
	return apiClient{&http.Client{Timeout: 5 * time.Second, Transport: transport}}, err
}

func pool(certificates []byte) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificates)
	return roots
}

func (api apiClient) get(ctx context.Context, resource string, into any) error {
	token, err := os.ReadFile(account + "token")
	if err != nil {
		return err
	}
	host := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+resource, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+string(token))
	resp, err := api.http.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", resource, resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(into)
}
