package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/finding"
)

const (
	// stepTimeout bounds each step whose length does not depend on a catalog's
	// size. Steps take seconds; the rest is for machines that are overloaded.
	stepTimeout = 5 * time.Minute
	readyPoll   = 100 * time.Millisecond
	remindEvery = 10 * time.Second
)

// apiServices are the aggregated APIs that the manager registers.
var apiServices = []string{"v1.packages.operators.coreos.com", "v1alpha1.catalogs.davit.dev"}

// await returns when the sandbox is ready, or with the first reason why it will not be.
func (l *launch) await(ctx context.Context, p *process) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case err := <-p.failed:
			cancel(err)
		case <-ctx.Done():
		}
	}()

	select {
	case <-p.ready:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(stepTimeout):
		return withLog(fmt.Sprintf("the cluster was not ready after %s", stepTimeout), l.dir.ClusterLog())
	}
	if l.manager == "" {
		return nil
	}
	l.say("Starting davit-manager")
	return l.awaitManager(ctx)
}

func (l *launch) awaitManager(ctx context.Context) error {
	api, err := newAPIReader(l.dir.Kubeconfig())
	if err != nil {
		return err
	}
	defer api.client.CloseIdleConnections()
	for _, c := range l.catalogs {
		if err := l.awaitCatalog(ctx, api, c.Name); err != nil {
			return err
		}
	}
	for _, name := range apiServices {
		err := l.poll(ctx, "APIService "+name, func() (bool, error) { return false, api.available(ctx, name) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *launch) awaitCatalog(ctx context.Context, api *apiReader, name string) error {
	return l.poll(ctx, "catalog "+name, func() (bool, error) {
		var source struct {
			Status struct {
				Message         string
				ConnectionState struct{ LastObservedState string }
			}
		}
		if err := api.get(ctx, "/apis/operators.coreos.com/v1alpha1/namespaces/"+namespace+"/catalogsources/"+name, &source); err != nil {
			return false, err
		}
		message := finding.Printable(source.Status.Message)
		switch source.Status.ConnectionState.LastObservedState {
		case "READY":
			if message != "" {
				message = ": " + message
			}
			l.say("Catalog %s is ready%s", name, message)
		case "TRANSIENT_FAILURE":
			l.say("Catalog %s failed to load, and is read again when its files change: %s", name, message)
		default:
			return true, errLoading
		}
		return false, nil
	})
}

var errLoading = fmt.Errorf("the manager is reading it")

// poll repeats check until it returns no error, and says now and then what it waits for.
func (l *launch) poll(ctx context.Context, what string, check func() (working bool, err error)) error {
	start := time.Now()
	reminded := start
	err := wait.PollUntilContextCancel(ctx, readyPoll, true, func(context.Context) (bool, error) {
		working, err := check()
		waited := time.Since(start).Round(time.Second)
		switch {
		case err == nil:
			return true, nil
		case !working && waited > stepTimeout:
			return false, withLog(fmt.Sprintf("%s was not ready after %s: %v", what, stepTimeout, err), l.dir.ManagerLog())
		case time.Since(reminded) >= remindEvery:
			reminded = time.Now()
			l.say("Waiting for %s (%s): %v", what, waited, err)
		}
		return false, nil
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// apiReader reads single objects without the weight of a clientset.
type apiReader struct {
	client *http.Client
	host   string
}

func newAPIReader(kubeconfig string) (*apiReader, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Timeout = remindEvery
	client, err := rest.HTTPClientFor(config)
	return &apiReader{client: client, host: config.Host}, err
}

func (a *apiReader) get(ctx context.Context, path string, into any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.host+path, http.NoBody)
	if err != nil {
		return err
	}
	resp, err := a.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the API server answers %s", resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(into)
}

// available returns nil if the APIService is Available, and otherwise why not.
func (a *apiReader) available(ctx context.Context, name string) error {
	var service struct {
		Status struct {
			Conditions []struct{ Type, Status, Message string }
		}
	}
	if err := a.get(ctx, "/apis/apiregistration.k8s.io/v1/apiservices/"+name, &service); err != nil {
		return err
	}
	why := "the API server has not tried it yet"
	for _, c := range service.Status.Conditions {
		if c.Type == "Available" {
			if c.Status == "True" {
				return nil
			}
			why = c.Message
		}
	}
	return fmt.Errorf("%s", finding.Printable(why))
}
