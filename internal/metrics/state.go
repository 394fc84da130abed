package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/source"
)

// readTimeout bounds a scrape that comes while the cache is still being filled.
const readTimeout = 5 * time.Second

// NewRegistry returns all of davit's metrics. Those that describe objects are
// read from c at each scrape, so a series lasts exactly as long as its object.
func NewRegistry(ctx context.Context, c cache.Cache, sources *source.Set, counters *Counters) (*prometheus.Registry, error) {
	subscriptions, err := newSubscriptions(ctx, c)
	if err != nil {
		return nil, err
	}
	// Alerts need a series to be there before it first rises.
	counters.Resolutions.WithLabelValues("succeeded")
	counters.Resolutions.WithLabelValues("failed")
	registry := prometheus.NewRegistry()
	errs := []error{registry.Register(counters.Upgrades), registry.Register(counters.Warnings), registry.Register(counters.Resolutions)}
	for _, r := range []reading{readCSVs, readPlans, readCertificates, subscriptions.read, newCatalogs(sources).read} {
		errs = append(errs, registry.Register(collector{c, r}))
	}
	return registry, errors.Join(errs...)
}

// reading turns the objects of one kind into samples.
type reading func(context.Context, client.Reader, samples) error

type collector struct {
	cache client.Reader
	read  reading
}

// Describe sends nothing, which Prometheus' registry takes as leave to send any series.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect fails the scrape if it cannot read, since zero would be a lie.
func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	if err := c.read(ctx, c.cache, out); err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
}

type samples chan<- prometheus.Metric

func (s samples) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (s samples) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
