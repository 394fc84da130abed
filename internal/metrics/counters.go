// Package metrics is what the manager tells Prometheus.
package metrics

import "github.com/prometheus/client_golang/prometheus"

// Counters are for what happens. What stands is read from the cache at each scrape.
type Counters struct {
	// Upgrades counts CSVs that turned Replacing.
	Upgrades prometheus.Counter
	// Warnings counts plan steps that the API server warned of.
	Warnings prometheus.Counter
	// Resolutions has the label outcome: succeeded or failed.
	Resolutions *prometheus.SummaryVec
}

// NewCounters returns counters at zero, in no registry.
func NewCounters() *Counters {
	return &Counters{
		Upgrades: prometheus.NewCounter(prometheus.CounterOpts{Name: "csv_upgrade_count", Help: "CSVs that began to be replaced."}),
		Warnings: prometheus.NewCounter(prometheus.CounterOpts{Name: "installplan_warnings_total", Help: "Plan steps that the API server warned of."}),
		Resolutions: prometheus.NewSummaryVec(prometheus.SummaryOpts{
			Name: "olm_resolution_duration_seconds", Help: "Time taken to resolve one namespace.",
			Objectives: map[float64]float64{0.9: 0.01, 0.95: 0.005, 0.99: 0.001},
		}, []string{"outcome"}),
	}
}
