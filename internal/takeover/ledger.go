package takeover

import (
	"cmp"
	"encoding/json"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
)

// LedgerName names the ConfigMap, in the manager's namespace, that holds the Ledger.
const LedgerName = "davit-takeover"

const (
	ledgerFormat = "1"

	keyFormat        = "format"
	keyTrial         = "trial"
	keyReport        = "report"
	keyPackageServer = "packageServer"
)

// Ledger is how far a takeover has come, and what handing back needs.
type Ledger struct {
	// Trial is set by setup, to a new value at each run. It asks the manager to
	// read the catalogs and wait for OLM to stop. The manager clears it once it has taken over.
	Trial  string
	Report *Report
	// PackageServer is OLM's CSV, which the manager has deleted.
	PackageServer *v1alpha1.ClusterServiceVersion
}

// Report is what the manager could read of the catalogs.
type Report struct {
	Trial    string    `json:"trial"`
	Catalogs []Reading `json:"catalogs"`
}

// Reading is the outcome for one CatalogSource.
type Reading struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Loading   bool   `json:"loading,omitempty"`
	Packages  int    `json:"packages,omitempty"`
	// Dropped counts the bundles, channels and packages that were left out.
	Dropped int    `json:"dropped,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Ref names the source.
func (r Reading) Ref() string { return finding.Ref(v1alpha1.CatalogSourceKind, r.Namespace, r.Name) }

// Proof is how a Report stands.
type Proof struct {
	// Loading names the sources that are awaited. OLM is not stopped while there are any, or Failures.
	Loading            []string
	Failures, Warnings []*finding.Finding
}

// Judge takes why sources need not be readable, by NAMESPACE/NAME.
func (r *Report) Judge(excused map[string]string) (p Proof) {
	for _, c := range r.Catalogs {
		switch excuse := excused[c.Namespace+"/"+c.Name]; {
		case excuse != "" && (c.Loading || c.Problem != ""):
			p.Warnings = append(p.Warnings, finding.New(finding.CatalogUnavailable, c.Ref(), "was not read, but %s: %s", excuse, cmp.Or(c.Problem, "it is still loading")).AsWarning())
		case c.Loading:
			p.Loading = append(p.Loading, c.Ref())
		case c.Problem != "":
			p.Failures = append(p.Failures, finding.New(finding.CatalogUnavailable, c.Ref(), "%s", c.Problem))
		case c.Dropped > 0:
			p.Warnings = append(p.Warnings, finding.New(finding.CatalogUnavailable, c.Ref(), "has broken parts, %d in all, that davit leaves out", c.Dropped).
				WithRemedy("see its condition ContentDropped").AsWarning())
		}
	}
	return p
}

// ReadLedger returns an empty one for a ConfigMap that is nil or has no data.
func ReadLedger(cm *corev1.ConfigMap) (l Ledger, err error) {
	if cm == nil || len(cm.Data) == 0 {
		return l, nil
	}
	unreadable := func(format string, args ...any) error {
		return finding.New(finding.TakeoverUnreadable, finding.Ref("ConfigMap", cm.Namespace, cm.Name), format, args...).
			WithRemedy("use the davit that wrote it; or delete it, and after handing back apply the CSV packageserver from OLM's release")
	}
	if cm.Data[keyFormat] != ledgerFormat {
		return l, unreadable("has the format %q, and this davit reads %s", cm.Data[keyFormat], ledgerFormat)
	}
	l.Trial = cm.Data[keyTrial]
	for key, into := range map[string]any{keyReport: &l.Report, keyPackageServer: &l.PackageServer} {
		if text := cm.Data[key]; text != "" {
			if err := json.Unmarshal([]byte(text), into); err != nil {
				return Ledger{}, unreadable("has a key %s that does not parse: %v", key, err)
			}
		}
	}
	return l, nil
}

// Data returns that of the ConfigMap. It has keys only for what is set.
func (l Ledger) Data() map[string]string {
	data := map[string]string{keyFormat: ledgerFormat}
	encode := func(value any) string {
		text, _ := json.Marshal(value) // These types always encode.
		return string(text)
	}
	if l.Trial != "" {
		data[keyTrial] = l.Trial
	}
	if l.Report != nil {
		data[keyReport] = encode(l.Report)
	}
	if l.PackageServer != nil {
		data[keyPackageServer] = encode(l.PackageServer)
	}
	return data
}

// Restorable returns csv as it can be created again.
func Restorable(csv *v1alpha1.ClusterServiceVersion) *v1alpha1.ClusterServiceVersion {
	return &v1alpha1.ClusterServiceVersion{
		ObjectMeta: metav1.ObjectMeta{Namespace: csv.Namespace, Name: csv.Name, Labels: csv.Labels, Annotations: csv.Annotations},
		Spec:       csv.Spec,
	}
}
