package main

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/directory"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/test/rig"
)

// realReports are fieldReports with the real bundles. The sandbox pulls none of their images.
var realReports = map[string]func(*leftByOLM){
	"performance-addon-operator": func(o *leftByOLM) {
		const pkg, service = "performance-addon-operator", "performance-operator-service"
		field := fixture.Corpus(o.TB, "field")
		o.Must(os.CopyFS(o.dir, os.DirFS(filepath.Join(field, "operators"))))
		b := o.leave(o.load(), pkg, pkg+".v4.10.0", v1alpha1.ClusterServiceVersionStatus{Phase: v1alpha1.CSVPhasePending, Reason: v1alpha1.CSVReasonRequirementsNotMet})

		var crd apiextensionsv1.CustomResourceDefinition
		o.Must(json.Unmarshal(b.Manifests[0].JSON, &crd))
		o.Create(&crd)
		data, err := os.ReadFile(filepath.Join(field, "samples", "performance_profile.yaml"))
		o.Must(err)
		var profile unstructured.Unstructured
		o.Must(yaml.Unmarshal(data, &profile))
		o.store(&profile)
		rig.Edit(o.Namespace, crd.Name, func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Conversion = o.conversion(service) })

		problem := `error validating existing CRs against new CRD's schema for "` + crd.Name + `": error listing resources: conversion webhook for ` +
			`performance.openshift.io/v2, Kind=PerformanceProfile failed: service "` + service + `" not found`
		plan := o.planOf(b.CSV.Name, v1alpha1.InstallPlanPhaseFailed, problem, crdStep(crd.Name))
		o.subscribe(pkg, "4.10", b.CSV.Name, plan, saying(v1alpha1.SubscriptionInstallPlanFailed, problem))
		o.wantStuck(pkg, finding.ConversionUnavailable, "CustomResourceDefinition performanceprofiles.performance.openshift.io",
			"Service "+o.Name+"/"+service+": does not exist", "do not delete the CRD")
	},
	"pelorus-operator": func(o *leftByOLM) {
		operators := filepath.Join(fixture.Corpus(o.TB, "starter"), "operators")
		for _, pkg := range []string{"pelorus-operator", "grafana-operator", "prometheus"} {
			o.Must(os.CopyFS(filepath.Join(o.dir, pkg), os.DirFS(filepath.Join(operators, pkg))))
		}
		// The corpus ends with 0.0.9, so its successor is that bundle with the new pin.
		successor := filepath.Join(o.dir, "pelorus-operator", "0.0.10")
		o.Must(os.CopyFS(successor, os.DirFS(filepath.Join(operators, "pelorus-operator", "0.0.9"))))
		edits := strings.NewReplacer("0.0.9", "0.0.10", "replaces: pelorus-operator.v0.0.8", "replaces: pelorus-operator.v0.0.9", `"4.8.0"`, `"5.12.0"`)
		for _, name := range []string{"manifests/pelorus-operator.clusterserviceversion.yaml", "metadata/properties.yaml"} {
			data, err := os.ReadFile(filepath.Join(successor, name))
			o.Must(err)
			fixture.WriteFiles(o.TB, successor, map[string][]byte{name: []byte(edits.Replace(string(data)))})
		}
		snapshot := o.load()
		o.flags = nil
		o.catalog("main", "READY", v1alpha1.CatalogSourceSpec{Address: grpctest.Of(snapshot.Catalog).Serve(o.TB)})
		for _, in := range []struct{ pkg, channel, csv string }{
			{"pelorus-operator", "alpha", "pelorus-operator.v0.0.9"}, {"grafana-operator", "v4", "grafana-operator.v4.8.0"}, {"prometheus", "beta", "prometheusoperator.0.47.0"},
		} {
			b := o.leave(snapshot, in.pkg, in.csv, v1alpha1.ClusterServiceVersionStatus{Phase: v1alpha1.CSVPhaseSucceeded})
			for _, d := range b.CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
				pod := d.Spec.Template.Spec
				o.Create(&corev1.ServiceAccount{ObjectMeta: o.Meta(cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount))})
				o.Create(&appsv1.Deployment{ObjectMeta: o.Meta(d.Name), Spec: d.Spec})
			}
			o.subscribe(in.pkg, in.channel, in.csv, nil)
		}
		o.wantStuck("pelorus-operator", finding.DependencyNotFound, "pelorus-operator.v0.0.10", `grafana-operator in range "5.12.0"`, "follows channel v4", "only in channel v5",
			"no upgrade edge", "delete subscription/grafana-operator csv/grafana-operator.v4.8.0")
		o.want("grafana-operator", diagnose.Held, []finding.Code{finding.RequiredByDependant}, "pelorus-operator.v0.0.9")
	},
}

func (o *leftByOLM) load() *source.Snapshot {
	snapshot, err := directory.Load(o.Context(), o.dir, "")
	o.Must(err)
	return snapshot
}

// leave creates the CSV of a bundle as OLM would, with the catalog's properties.
func (o *leftByOLM) leave(from *source.Snapshot, pkg, name string, status v1alpha1.ClusterServiceVersionStatus) *bundle.Bundle {
	entry := from.Catalog.Package(pkg).Bundle(name)
	b, err := from.Content.Bundle(o.Context(), entry)
	o.Must(err)
	properties, err := json.Marshal(map[string][]catalog.Property{"properties": entry.Properties})
	o.Must(err)
	csv := b.CSV.DeepCopy()
	csv.Namespace, csv.Annotations["operatorframework.io/properties"] = o.Name, string(properties)
	o.Create(csv)
	csv.Status = status
	o.Must(o.Client.Status().Update(o.Context(), csv))
	return b
}
