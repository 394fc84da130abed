package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// drain is how long the pod still answers once told to end, while the nodes learn that it is ending.
const drain = 10 * time.Second

// object is any JSON object. The program does without Kubernetes' types, so that it builds in seconds.
type object = map[string]any

// serve knows the API versions in $VERSIONS. Like most operators, it cannot start unless all are served.
func serve(api apiClient) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	versions := strings.Split(os.Getenv("VERSIONS"), ",")
	for _, version := range versions {
		if err := api.get(ctx, "/apis/"+group+"/"+version, &struct{}{}); err != nil {
			return err
		}
	}
	config, err := tlsConfig(ctx, api)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("POST /validate", webhook(validate))
	mux.Handle("POST /mutate", webhook(mutate))
	mux.Handle("POST /convert", webhook(converter(versions).convert))
	mux.HandleFunc("GET /apis/status."+group+"/v1", discover)
	mux.HandleFunc("GET /apis/status."+group+"/v1/reports/{name}", reporter(config.Certificates[0]))

	// Each call makes its own handshake, so that no open connection hides a certificate that is not trusted.
	server := &http.Server{Addr: ":9443", Handler: mux, TLSConfig: config, ReadHeaderTimeout: 10 * time.Second, Protocols: &http.Protocols{}}
	server.Protocols.SetHTTP1(true)
	server.SetKeepAlivesEnabled(false)
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServeTLS("", "") }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		time.Sleep(drain)
		return server.Shutdown(context.Background())
	}
}

// tlsConfig reads the certificate once, from where controller-runtime and k8s.io/apiserver look for it.
func tlsConfig(ctx context.Context, api apiClient) (*tls.Config, error) {
	const webhooks, apis = "/tmp/k8s-webhook-server/serving-certs/tls", "/apiserver.local.config/certificates/apiserver"
	webhookPair, webhookErr := tls.LoadX509KeyPair(webhooks+".crt", webhooks+".key")
	apiPair, apiErr := tls.LoadX509KeyPair(apis+".crt", apis+".key")
	var trust struct{ Data map[string]string }
	trustErr := api.get(ctx, "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication", &trust)
	return &tls.Config{
		Certificates: []tls.Certificate{webhookPair, apiPair}, SessionTicketsDisabled: true,
		ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: pool([]byte(trust.Data["requestheader-client-ca-file"])),
	}, errors.Join(webhookErr, apiErr, trustErr)
}

func discover(w http.ResponseWriter, _ *http.Request) {
	reply(w, object{
		"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "status." + group + "/v1",
		"resources": []object{{"name": "reports", "singularName": "report", "kind": "Report", "namespaced": false, "verbs": []string{"get"}}},
	})
}

// reporter tells the API server, and no one else, which operator and certificate answered.
func reporter(certificate tls.Certificate) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if len(r.TLS.VerifiedChains) == 0 {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		reply(w, object{
			"apiVersion": "status." + group + "/v1", "kind": "Report", "metadata": object{"name": r.PathValue("name")},
			"operator": os.Getenv("OPERATOR_CONDITION_NAME"), "serial": fmt.Sprint(certificate.Leaf.SerialNumber),
		})
	}
}

func reply(w http.ResponseWriter, body object) {
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.Print(err)
	}
}
