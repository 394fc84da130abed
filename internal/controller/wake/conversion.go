package wake

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
)

// absentServers returns the Services that a refusal finds gone or unready, and their endpoints.
func absentServers(f *finding.Finding) []Interest {
	var out []Interest
	namespace, name, _ := strings.Cut(strings.TrimPrefix(f.Object, "Service "), "/")
	// A bundle may name anything, and the name goes into a selector.
	if f.Code == finding.ServiceUnavailable && len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) == 0 {
		out = append(out,
			Interest{Scope: Scope{Kind: corev1.SchemeGroupVersion.WithKind("Service"), Namespace: namespace, Name: name}},
			Interest{Scope: Scope{Kind: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), Namespace: namespace, Labels: discoveryv1.LabelServiceName + "=" + name}})
	}
	for _, cause := range f.Causes {
		out = append(out, absentServers(cause)...)
	}
	return out[:min(len(out), 2*maxNamed)]
}
