package conformance

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

var metricsURL = flag.String("metrics", "", "with -cluster, the URL of the manager's metrics; tests of metrics skip without it")

// needMetrics must come before t.Parallel, since it may restart the manager.
func needMetrics(t *testing.T) {
	t.Helper()
	switch {
	case sandbox == nil && *metricsURL == "":
		t.Skip("needs -metrics")
	case sandbox != nil && sandbox.Options.MetricsAddress == "":
		restartWithMetrics(t)
	}
}

func restartWithMetrics(t *testing.T) {
	t.Helper()
	if err := sandbox.StopManager(); err != nil {
		t.Log("the manager had not finished starting:", err)
	}
	file := filepath.Join(sandbox.Scratch, "metrics-url")
	if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	sandbox.Options.MetricsAddress, sandbox.Options.MetricsURLFile = "127.0.0.1:0", file
	sandbox.StartManager()
	sandboxtest.Eventually(t, "metrics", func() error {
		_, err := scrapeMetrics(t)
		return err
	})
}

func scrapeMetrics(tb testing.TB) (all model.Vector, _ error) {
	url := *metricsURL
	if sandbox != nil { // The port changes with each restart.
		text, err := os.ReadFile(sandbox.Options.MetricsURLFile)
		if err != nil {
			return nil, err
		}
		url = strings.TrimSpace(string(text))
	}
	req, err := http.NewRequestWithContext(tb.Context(), http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(resp.Status)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	if err != nil {
		return nil, err
	}
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			return nil, err
		}
		all = append(all, samples...)
	}
	return all, nil
}

// awaitSeries returns the values of the series that have that name and at least
// those labels, given as keys and values, once they pass ok.
func awaitSeries(n *rig.Namespace, ok func([]float64) bool, name string, labels ...string) (values []float64) {
	n.Helper()
	sandboxtest.Eventually(n.TB, fmt.Sprint(name, labels), func() error {
		all, err := scrapeMetrics(n.TB)
		if err != nil {
			return err
		}
		named := slices.DeleteFunc(all, func(s *model.Sample) bool { return string(s.Metric[model.MetricNameLabel]) != name })
		values = nil
		for _, sample := range named {
			matches := true
			for pair := range slices.Chunk(labels, 2) {
				matches = matches && string(sample.Metric[model.LabelName(pair[0])]) == pair[1]
			}
			if matches {
				values = append(values, float64(sample.Value))
			}
		}
		if !ok(values) {
			return fmt.Errorf("the series of that name are:\n%s", named)
		}
		return nil
	})
	return values
}

func seriesAre(want ...float64) func([]float64) bool {
	return func(values []float64) bool { return slices.Equal(values, want) }
}

func seriesAbove(least float64) func([]float64) bool {
	return func(values []float64) bool { return len(values) == 1 && values[0] > least }
}

func Test178_179_AbnormalCSVSeries(t *testing.T) {
	needMetrics(t)
	t.Parallel()
	n := tenant(t)
	o := operator(n, "abnormal")
	o.EditCSV = func(c *csv) { c.Spec.InstallModes[0].Supported = false }
	failed := n.ByHand(o)
	awaitSeries(n, seriesAre(1), "csv_abnormal", "namespace", n.Name, "name", o.Name(), "version", "1.0.0", "phase", "Failed", "reason", "UnsupportedOperatorGroup")
	awaitSeries(n, seriesAre(0), "csv_succeeded", "name", o.Name())
	awaitSeries(n, seriesAbove(0), "csv_count")

	n.Delete(failed)
	awaitSeries(n, seriesAre(), "csv_abnormal", "name", o.Name())
	awaitSeries(n, seriesAre(), "csv_succeeded", "name", o.Name())
}

// It restarts the manager, and so runs alone. With -cluster, that part is left out.
func Test180_SucceededCSVSeries(t *testing.T) {
	needMetrics(t)
	n := tenant(t)
	o := operator(n, "good")
	n.ByHand(o)
	awaitSeries(n, seriesAre(1), "csv_succeeded", "namespace", n.Name, "name", o.Name(), "version", "1.0.0")
	awaitSeries(n, seriesAre(), "csv_abnormal", "name", o.Name())
	if sandbox != nil {
		restartWithMetrics(t)
		awaitSeries(n, seriesAre(1), "csv_succeeded", "namespace", n.Name, "name", o.Name())
	}
}

func Test181_182_183_184_SubscriptionSeries(t *testing.T) {
	needMetrics(t)
	t.Parallel()
	n := tenant(t)
	v := versions(n, "measured", "1.0.0", "2.0.0")
	v[0].Channels = "stable,old"
	pkg := v[0].Package
	resolved := awaitSeries(n, seriesAbove(-1), "olm_resolution_duration_seconds_count", "outcome", "succeeded")[0]
	n.Publish(v...)
	sub := n.Subscribe(pkg, rig.Channel("old"))
	awaitSeries(n, seriesAbove(1), "subscription_sync_total", "name", pkg, "package", pkg, "channel", "old", "installed", v[0].Name())
	awaitSeries(n, seriesAre(1), "davit_subscription_ready", "namespace", n.Name, "name", pkg)
	awaitSeries(n, seriesAbove(resolved), "olm_resolution_duration_seconds_count", "outcome", "succeeded")
	awaitSeries(n, seriesAbove(0), "subscription_count")
	awaitSeries(n, seriesAbove(0), "install_plan_count")

	rig.Edit(n, pkg, func(s *subscription) { s.Spec.Channel, s.Spec.InstallPlanApproval = "stable", v1alpha1.ApprovalManual })
	awaitSeries(n, seriesAbove(0), "subscription_sync_total", "name", pkg, "channel", "stable", "approval", "Manual")
	awaitSeries(n, seriesAre(), "subscription_sync_total", "name", pkg, "channel", "old")
	awaitSeries(n, seriesAre(1), "davit_subscription_held", "name", pkg, "reason", "RequiresApproval")

	upgrades := awaitSeries(n, seriesAbove(-1), "csv_upgrade_count")[0]
	n.Approve(n.AwaitOffer(pkg, v[1].Name()))
	awaitSeries(n, seriesAbove(upgrades), "csv_upgrade_count")
	awaitSeries(n, seriesAre(), "davit_subscription_held", "name", pkg)

	n.Delete(sub)
	awaitSeries(n, seriesAre(), "subscription_sync_total", "name", pkg)
	awaitSeries(n, seriesAre(), "davit_subscription_ready", "name", pkg)
}

func Test184_RefusalSeries(t *testing.T) {
	needMetrics(t)
	t.Parallel()
	pkg := fmt.Sprint("absent-", time.Now().UnixNano())
	// Twins in two namespaces have the same labels in OLM's series.
	for i, n := range []*rig.Namespace{tenant(t), tenant(t)} {
		failed := awaitSeries(n, seriesAbove(-1), "olm_resolution_duration_seconds_count", "outcome", "failed")[0]
		n.Publish(operator(n, "present"))
		n.Subscribe(pkg)
		awaitSeries(n, seriesAre(1), "davit_subscription_blocked", "namespace", n.Name, "package", pkg, "code", string(finding.PackageNotFound))
		awaitSeries(n, seriesAre(0), "davit_subscription_ready", "namespace", n.Name)
		awaitSeries(n, seriesAbove(failed), "olm_resolution_duration_seconds_count", "outcome", "failed")
		awaitSeries(n, seriesAbove(float64(i)), "subscription_sync_total", "name", pkg)
	}
}

func Test185_186_187_CatalogSeries(t *testing.T) {
	needMetrics(t)
	t.Parallel()
	n := namespace(t)
	n.Publish(operator(n, "listed"))
	n.Create(&v1alpha1.CatalogSource{ObjectMeta: n.Meta("broken"), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeConfigmap, ConfigMap: "absent"}})
	awaitSeries(n, seriesAre(1), "catalogsource_ready", "namespace", n.Name, "name", n.Catalog)
	awaitSeries(n, seriesAre(0), "catalogsource_ready", "namespace", n.Name, "name", "broken")
	awaitSeries(n, seriesAbove(0), "catalog_source_snapshots_total", "namespace", n.Name, "name", n.Catalog)
	awaitSeries(n, seriesAbove(0), "davit_catalog_age_seconds", "namespace", n.Name)
	awaitSeries(n, seriesAbove(1), "catalog_source_count")

	n.Delete(&v1alpha1.CatalogSource{ObjectMeta: n.Meta(n.Catalog)})
	n.Delete(&v1alpha1.CatalogSource{ObjectMeta: n.Meta("broken")})
	for _, name := range []string{"catalogsource_ready", "catalog_source_snapshots_total", "davit_catalog_age_seconds"} {
		awaitSeries(n, seriesAre(), name, "namespace", n.Name)
	}
}

func Test188_WarningsAreCounted(t *testing.T) {
	needMetrics(t)
	t.Parallel()
	n := tenant(t)
	o := operator(n, "dated")
	o.Manifests = map[string]string{"service.yaml": `{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
  metadata: {name: dated, annotations: {service.kubernetes.io/topology-aware-hints: auto}}}`}
	before := awaitSeries(n, seriesAbove(-1), "installplan_warnings_total")[0]
	install(n, o)
	awaitSeries(n, seriesAbove(before), "installplan_warnings_total")
}

func TestCertificateExpirySeries(t *testing.T) {
	needMetrics(t)
	t.Parallel()
	n := tenant(t)
	o := operator(n, "certified")
	o.EditCSV = func(c *csv) {
		c.Spec.WebhookDefinitions = []v1alpha1.WebhookDescription{{
			GenerateName: "check." + o.Group(), Type: v1alpha1.ValidatingAdmissionWebhook, DeploymentName: o.Package, ContainerPort: 443,
			AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
		}}
	}
	n.ByHand(o)
	due := rig.Await(n, o.Name(), func(c *csv) bool { return c.Status.CertsRotateAt != nil }).Status.CertsRotateAt
	awaitSeries(n, seriesAre(float64(due.Add(24*time.Hour).Unix())), "davit_certificate_expiration_timestamp_seconds", "namespace", n.Name, "name", o.Package+"-service-cert")
}
