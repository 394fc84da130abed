package metrics

import (
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/store"
)

var (
	csvCount     = describe("csv_count", "CSVs, without copies.")
	csvSucceeded = describe("csv_succeeded", "Whether a CSV has succeeded.", "namespace", "name", "version")
	csvAbnormal  = describe("csv_abnormal", "A CSV in any other phase than Succeeded.", "namespace", "name", "version", "phase", "reason")
	planCount    = describe("install_plan_count", "InstallPlans.")

	certificateExpiry = describe("davit_certificate_expiration_timestamp_seconds",
		"When the serving certificate in a Secret expires, or 0 if it cannot be read.", "namespace", "name")
)

func readCSVs(ctx context.Context, r client.Reader, out samples) error {
	var csvs v1alpha1.ClusterServiceVersionList
	if err := r.List(ctx, &csvs, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	count := 0.0
	for i := range csvs.Items {
		csv := &csvs.Items[i]
		if csv.IsCopied() {
			continue
		}
		count++
		version, succeeded := csv.Spec.Version.String(), csv.Status.Phase == v1alpha1.CSVPhaseSucceeded
		out.gauge(csvSucceeded, oneIf(succeeded), csv.Namespace, csv.Name, version)
		if !succeeded {
			out.gauge(csvAbnormal, 1, csv.Namespace, csv.Name, version, string(csv.Status.Phase), string(csv.Status.Reason))
		}
	}
	out.gauge(csvCount, count)
	return nil
}

func readPlans(ctx context.Context, r client.Reader, out samples) error {
	var plans v1alpha1.InstallPlanList
	if err := r.List(ctx, &plans, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	out.gauge(planCount, float64(len(plans.Items)))
	return nil
}

func readCertificates(ctx context.Context, r client.Reader, out samples) error {
	var secrets corev1.SecretList
	if err := r.List(ctx, &secrets, client.MatchingLabels{store.LabelStored: store.StoredCertificate}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range secrets.Items {
		secret, expiry := &secrets.Items[i], 0.0
		if chain, err := cert.ParseCertsPEM(secret.Data[corev1.TLSCertKey]); err == nil {
			expiry = float64(chain[0].NotAfter.Unix())
		}
		out.gauge(certificateExpiry, expiry, secret.Namespace, secret.Name)
	}
	return nil
}
