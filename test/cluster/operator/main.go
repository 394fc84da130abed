// Command operator is the real operator of the cluster test. It turns ready only
// while its account can list its own custom resources in the namespaces that it
// was told to watch, and so only if the whole install is right.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"time"
)

const account = "/var/run/secrets/kubernetes.io/serviceaccount/"

func main() {
	ca, err := os.ReadFile(account + "ca.crt")
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	api := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	ready := func(w http.ResponseWriter, r *http.Request) {
		if err := listWidgets(api, r); err != nil {
			log.Print(err)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
	server := &http.Server{Addr: ":8080", Handler: http.HandlerFunc(ready), ReadHeaderTimeout: time.Second}
	log.Fatal(server.ListenAndServe())
}

func listWidgets(api *http.Client, probe *http.Request) error {
	token, err := os.ReadFile(account + "token")
	if err != nil {
		return err
	}
	resource := path.Join("/apis", os.Getenv("GROUP"), "v1", "namespaces", os.Getenv("WATCH_NAMESPACE"), "widgets")
	host := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	req, err := http.NewRequestWithContext(probe.Context(), http.MethodGet, "https://"+host+resource, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+string(token))
	resp, err := api.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", resource, resp.Status)
	}
	return nil
}
