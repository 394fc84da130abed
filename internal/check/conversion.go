package check

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// Backend is what stands behind a conversion webhook. It is zero where there is
// no webhook, or one with a URL, of which nothing can be known.
type Backend struct {
	// Missing is set if its Service does not exist, and Unready if that has no ready endpoint.
	Missing, Unready bool
	// Replaced is set if the Service belongs to the CSV that the plan replaces.
	Replaced bool
}

func (b Backend) down() bool { return b.Missing || b.Unready }

// ConversionService returns the Service that converts a CRD, or nil.
func ConversionService(c *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.ServiceReference {
	if !hasWebhook(c) || c.Spec.Conversion.Webhook == nil || c.Spec.Conversion.Webhook.ClientConfig == nil {
		return nil
	}
	return c.Spec.Conversion.Webhook.ClientConfig.Service
}

// bringsService reports whether the plan writes the Service that converts c.
func (in *Input) bringsService(c *crd) bool {
	service := ConversionService(c)
	return service != nil && service.Namespace == in.Group.Namespace && slices.ContainsFunc(in.Operators, func(op *render.Operator) bool {
		return slices.ContainsFunc(render.Servers(op.CSV), func(s render.Server) bool { return render.ServiceName(s.Deployment) == service.Name }) ||
			slices.ContainsFunc(op.Objects, func(o render.Object) bool {
				return o.GetObjectKind().GroupVersionKind().Kind == "Service" && o.GetName() == service.Name
			})
	})
}

// convertedByReplaced reports whether the CSV that the plan replaces declares the CRD's webhook.
func (live *LiveCRD) convertedByReplaced() bool {
	return live.Replaced != nil && render.ConvertedBy(live.CRD, live.Replaced) != nil
}

// converterStays reports whether the live CRD has a webhook that will have a server after the plan.
func (in *Input) converterStays(live *LiveCRD) bool {
	switch {
	case !hasWebhook(live.CRD), live.convertedByReplaced():
		return false
	case in.bringsService(live.CRD):
		return !live.Converter.Missing
	}
	return !live.Converter.down() && !live.Converter.Replaced
}

// suppliesConverter reports whether the webhook that the bundle asks for will have a server.
func (in *Input) suppliesConverter(op *render.Operator, live *LiveCRD, next *crd) bool {
	return render.Converter(op.CSV, next.Name) != nil || hasWebhook(next) && (in.bringsService(next) || !live.Shipped.down() && !live.Shipped.Replaced)
}

// carryConverter has next keep a working webhook, which the operator or an
// administrator set up, unless the bundle has one or an upgrade says None.
func (in *Input) carryConverter(op *render.Operator, live *LiveCRD, next *crd) {
	ends := live.Replaced != nil && next.Spec.Conversion != nil && !hasWebhook(next)
	if len(next.Spec.Versions) > 1 && !ends && in.converterStays(live) && !in.suppliesConverter(op, live, next) {
		next.Spec.Conversion, live.Shipped = live.CRD.Spec.Conversion.DeepCopy(), live.Converter
	}
}

// needsConverter reports whether there are objects, and more than one version to have them in.
func (live *LiveCRD) needsConverter(next *crd) bool {
	was, is := live.CRD.Spec.Versions, next.Spec.Versions
	return !live.Stored.Empty && (len(was) != 1 || len(is) != 1 || was[0].Name != is[0].Name)
}

// conversionServed refuses to leave objects with a webhook that has no server,
// and to get around one by turning conversion off.
func (in *Input) conversionServed(op *render.Operator, live *LiveCRD, next *crd) *finding.Finding {
	switch {
	case in.suppliesConverter(op, live, next):
		return nil
	case !live.needsConverter(next):
		return in.unservedConverter(op, next)
	case hasWebhook(next) && len(next.Spec.Versions) > 1:
		return noServer(op, next, live.Shipped).
			WithRemedy("provide that Service, or choose a version whose CSV has the conversion webhook")
	case !live.Converter.down(), live.Converter.Replaced, live.convertedByReplaced():
		return nil
	}
	return noServer(op, live.CRD, live.Converter).
		WithRemedy("bring back the server behind that Service, or choose a version whose CSV has the conversion webhook; " +
			"do not delete the CRD, which would delete its objects")
}

func noServer(op *render.Operator, c *crd, backend Backend) *finding.Finding {
	return finding.New(finding.ConversionUnavailable, op.CSV.Name, "brings no server for the conversion webhook of the CRD %s, which has objects", c.Name).
		Because(backend.cause(c))
}

func (b Backend) cause(c *crd) *finding.Finding {
	service, state := ConversionService(c), "goes with the version that is replaced"
	switch {
	case b.Missing:
		state = "does not exist"
	case b.Unready:
		state = "has no ready endpoint"
	}
	return finding.New(finding.ServiceUnavailable, finding.Ref("Service", service.Namespace, service.Name), "%s", state)
}

// unservedConverter only warns: no object is at stake, and some operators set up their own conversion.
func (in *Input) unservedConverter(op *render.Operator, next *crd) *finding.Finding {
	service := ConversionService(next)
	if service == nil || len(next.Spec.Versions) < 2 || render.Converter(op.CSV, next.Name) != nil || in.bringsService(next) {
		return nil
	}
	return finding.New(finding.ConversionUnavailable, op.CSV.Name, "has the CRD %s converted by %s, which it does not bring",
		next.Name, finding.Ref("Service", service.Namespace, service.Name)).AsWarning()
}
