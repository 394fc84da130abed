package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

const (
	// stepTimeout bounds each step whose length does not depend on a catalog's
	// size. Steps take seconds; the rest is for machines that are overloaded.
	stepTimeout = 5 * time.Minute
	readyPoll   = 100 * time.Millisecond
	remindEvery = 10 * time.Second
	maxDropped  = 3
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
		if err := l.poll(ctx, "APIService "+name, func() error { return api.available(ctx, name) }); err != nil {
			return err
		}
	}
	url, err := os.ReadFile(l.dir.MetricsURL())
	if err != nil {
		return fmt.Errorf("finding the manager's metrics: %w", err)
	}
	l.say("Metrics are at %s", strings.TrimSpace(string(url)))
	return nil
}

func (l *launch) awaitCatalog(ctx context.Context, api *apiReader, name string) error {
	return l.poll(ctx, "catalog "+name, func() error {
		conditions, err := api.conditions(ctx, "/apis/operators.coreos.com/v1alpha1/namespaces/"+namespace+"/catalogsources/"+name)
		if err != nil {
			return err
		}
		switch loaded := conditions[davit.ConditionLoaded]; loaded.Status {
		case metav1.ConditionTrue:
			l.say("Catalog %s is ready: %s", name, finding.Printable(loaded.Message))
			l.sayDropped(name, conditions[davit.ConditionContentDropped].Message)
		case metav1.ConditionFalse:
			l.say("Catalog %s failed to load, and is read again when its files change: %s", name, finding.Printable(loaded.Message))
		default:
			return errLoading
		}
		return nil
	})
}

// sayDropped shows the first of a catalog's faults, which come one on each line.
func (l *launch) sayDropped(name, faults string) {
	shown := 0
	for fault := range strings.Lines(faults) {
		if shown++; shown > maxDropped {
			l.say("  More was left out: see the conditions of CatalogSource %s/%s", namespace, name)
			return
		}
		l.say("  Left out: %s", finding.Printable(strings.TrimSpace(fault)))
	}
}

// errLoading may last as long as it takes: a catalog can be of any size.
var errLoading = errors.New("the manager is reading it")

// poll repeats check until it returns no error, and says now and then what it waits for.
func (l *launch) poll(ctx context.Context, what string, check func() error) error {
	start := time.Now()
	reminded := start
	err := wait.PollUntilContextCancel(ctx, readyPoll, true, func(context.Context) (bool, error) {
		err := check()
		waited := time.Since(start).Round(time.Second)
		switch {
		case err == nil:
			return true, nil
		case !errors.Is(err, errLoading) && waited > stepTimeout:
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

// conditions returns those of the object at path, by type.
func (a *apiReader) conditions(ctx context.Context, path string) (map[string]metav1.Condition, error) {
	var object struct {
		Status struct{ Conditions []metav1.Condition }
	}
	if err := a.get(ctx, path, &object); err != nil {
		return nil, err
	}
	byType := map[string]metav1.Condition{}
	for _, c := range object.Status.Conditions {
		byType[c.Type] = c
	}
	return byType, nil
}

// available returns nil if the APIService is Available, and otherwise why not.
func (a *apiReader) available(ctx context.Context, name string) error {
	conditions, err := a.conditions(ctx, "/apis/apiregistration.k8s.io/v1/apiservices/"+name)
	if err != nil {
		return err
	}
	if available := conditions["Available"]; available.Status != metav1.ConditionTrue {
		return errors.New(cmp.Or(finding.Printable(available.Message), "the API server has not tried it yet"))
	}
	// The API server's proxy learns of that condition through a watch of its own.
	version, group, _ := strings.Cut(name, ".")
	return a.get(ctx, "/apis/"+group+"/"+version, &metav1.APIResourceList{})
}
