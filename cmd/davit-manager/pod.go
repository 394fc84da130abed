package main

import (
	"errors"
	"fmt"
	"net"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/manager"
)

// podFlags adds the flags that the chart sets. Call what it returns once they are parsed.
func podFlags(flags *pflag.FlagSet, o *manager.Options) (check func() error) {
	flags.BoolVar(&o.InCluster, "in-cluster", false, "the Service davit-api leads to --listen, as in davit's chart; in place of --advertise")
	flags.StringVar(&o.OwnerBinding, "owner-binding", "", "a ClusterRoleBinding, by `NAME`, whose deletion removes the manager's APIServices too")
	flags.BoolVar(&o.LeaderElect, "leader-elect", false, "write only while holding the Lease davit-manager, so that several managers can run")
	flags.BoolVar(&o.MetricsTLS, "metrics-tls", false, "serve metrics over TLS, with the certificate of davit-api")
	flags.StringVar(&o.DefaultOperatorsNamespace, "default-operators-namespace", "", "create this `NAMESPACE` and OLM's default OperatorGroups, once")
	flags.StringVar(&o.DefaultCatalog, "default-catalog", "", "create the global CatalogSource operatorhubio-catalog for this `IMAGE`, once")
	return func() error {
		_, port, _ := net.SplitHostPort(o.Listen)
		switch operators := o.DefaultOperatorsNamespace; {
		case o.InCluster && o.Advertise != "":
			return errors.New("--in-cluster takes the place of --advertise")
		case o.InCluster && port == "0":
			return errors.New("--in-cluster needs the Service's target port in --listen")
		case o.MetricsTLS && (o.MetricsAddress == "" || !o.InCluster && o.Advertise == ""):
			return errors.New("--metrics-tls needs --metrics-address, and --in-cluster or --advertise")
		case operators != "" && len(validation.IsDNS1123Label(operators)) > 0:
			return fmt.Errorf("--default-operators-namespace %q cannot be the name of a namespace", operators)
		}
		return nil
	}
}
