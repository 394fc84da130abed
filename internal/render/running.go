package render

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/tenancy"
)

// Setting is what a live CSV's objects depend on besides the CSV.
type Setting struct {
	Group tenancy.Group
	// Config is that of its Subscription, or nil.
	Config *v1alpha1.SubscriptionConfig
	// Proxy is the cluster's, as variables.
	Proxy []corev1.EnvVar
	// Certificates are those of its servers, by Deployment.
	Certificates map[string]certificate.Rotation
}

// Running returns what is written for csv once its plan is done, as far as that
// is known beforehand: there are no certificates, and owner references lack a UID.
func Running(csv *v1alpha1.ClusterServiceVersion, group tenancy.Group) []Resource {
	in := Setting{Group: group}
	out := Promoted(csv, group, csv.Spec.InstallStrategy.StrategySpec.Permissions)
	for _, s := range Servers(csv) {
		if s.Spec != nil {
			out = append(out, s.Service(), s.Secret(certificate.Rotation{}))
			out = append(append(out, s.RBAC()...), s.Callers(in)...)
		}
	}
	for _, d := range Deployments(csv, in) {
		out = append(out, d)
	}
	return out
}
