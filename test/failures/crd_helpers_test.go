package failures

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	eventsv1 "k8s.io/api/events/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// Schemas of a Widget's own fields.
const (
	sizedWidgets    = "{spec: {type: object, properties: {size: {type: string}}}}"
	colouredWidgets = "{spec: {type: object, properties: {size: {type: string}, colour: {type: string}}}}"
)

// withWidgets gives an operator's CRD these versions, all with the same fields.
// The last is the storage version, which the CSV owns, unless another ends in *.
func withWidgets(o fixture.Operator, fields string, versions ...string) fixture.Operator {
	schema := &apiextensionsv1.JSONSchemaProps{Type: "object"}
	if err := yaml.UnmarshalStrict([]byte(fields), &schema.Properties); err != nil {
		panic(err)
	}
	stored := versions[len(versions)-1]
	if i := slices.IndexFunc(versions, func(name string) bool { return strings.HasSuffix(name, "*") }); i >= 0 {
		stored = versions[i]
	}
	o.EditCRD = func(c *crd) {
		c.Spec.Versions = nil
		for _, name := range versions {
			c.Spec.Versions = append(c.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
				Name: strings.TrimSuffix(name, "*"), Served: true, Storage: name == stored,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: schema.DeepCopy()},
			})
		}
	}
	return o.Edited(func(c *csv) { c.Spec.CustomResourceDefinitions.Owned[0].Version = strings.TrimSuffix(stored, "*") })
}

// widgets are those of one operator in one namespace and version.
type widgets struct {
	*rig.Namespace
	operator fixture.Operator
	version  string
}

func (w widgets) object(name, fields string) *unstructured.Unstructured {
	w.Helper()
	object := &unstructured.Unstructured{}
	w.Must(utilyaml.Unmarshal([]byte(fields), &object.Object))
	object.SetAPIVersion(w.operator.Group() + "/" + w.version)
	object.SetKind("Widget")
	object.SetNamespace(w.Name)
	object.SetName(name)
	return object
}

// put applies one. It waits for the API server to take up the CRD as it is now.
func (w widgets) put(name, fields string) {
	w.Helper()
	sandboxtest.Eventually(w.TB, "Widget "+name+" to be applied", func() error {
		return w.Client.Apply(w.Context(), client.ApplyConfigurationFromUnstructured(w.object(name, fields)), client.FieldOwner("test"))
	})
}

// awaitSpec waits until one can be read, and has that spec.
func (w widgets) awaitSpec(name, spec string) {
	w.Helper()
	want := w.object(name, "{spec: "+spec+"}")
	sandboxtest.Eventually(w.TB, "Widget "+name+" to be "+spec, func() error {
		got := w.object(name, "{}")
		if err := w.Client.Get(w.Context(), client.ObjectKeyFromObject(got), got); err != nil || fmt.Sprint(got.Object["spec"]) == fmt.Sprint(want.Object["spec"]) {
			return err
		}
		return fmt.Errorf("it is %v", got.Object["spec"])
	})
}

// awaitCRD waits for a CRD to read as, for example, "v1 v2* v3(unserved); stored v1 v2; None".
func awaitCRD(n *rig.Namespace, o fixture.Operator, want string) *crd {
	n.Helper()
	live := &crd{}
	sandboxtest.Eventually(n.TB, "the CRD to be "+want, func() error {
		live = rig.Get[crd](n, o.CRD().Name)
		var versions []string
		for _, v := range live.Spec.Versions {
			versions = append(versions, v.Name+map[bool]string{true: "*"}[v.Storage]+map[bool]string{false: "(unserved)"}[v.Served])
		}
		got := fmt.Sprintf("%s; stored %s; %s", strings.Join(versions, " "), strings.Join(live.Status.StoredVersions, " "), live.Spec.Conversion.Strategy)
		if got != want {
			return fmt.Errorf("it is %s", got)
		}
		return nil
	})
	return live
}

// subscribeAhead subscribes to a package that is yet to be published, so that
// the Subscription's label and Operator are not among the writes that follow.
func subscribeAhead(n *rig.Namespace, pkg string, edits ...func(*v1alpha1.SubscriptionSpec)) {
	n.Helper()
	n.Subscribe(pkg, edits...)
	rig.Await[operatorsv1.Operator](n, pkg+"."+n.Name, nil)
}

// wantUpgradePrevented overlooks the roles for users of the installed version, which may come late.
func wantUpgradePrevented(n *rig.Namespace, mark int, next fixture.Operator) {
	n.Helper()
	shared.Writes.WantPrevented(n, mark, next.Name(), "/customresourcedefinitions/"+next.CRD().Name)
}

func askForMigration(n *rig.Namespace, o fixture.Operator, value string) {
	n.Helper()
	rig.Edit(n, o.CRD().Name, func(c *crd) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, davit.AnnotationMigrate, value) })
}

// awaitBlockedBy waits for the message of Blocked to have a fragment, and returns it.
func awaitBlockedBy(n *rig.Namespace, name, fragment string) string {
	n.Helper()
	return rig.Await(n, name, func(sub *subscription) bool {
		return rig.Is(sub, davit.ConditionBlocked) && strings.Contains(sub.Status.GetCondition(davit.ConditionBlocked).Message, fragment)
	}).Status.GetCondition(davit.ConditionBlocked).Message
}

// wantCRDWarnings requires the latest plan's warnings to have every fragment, or to be absent if there is none.
func wantCRDWarnings(n *rig.Namespace, fragments ...string) {
	n.Helper()
	plans := n.Plans()
	message := plans[len(plans)-1].Status.GetCondition("Warnings").Message
	if len(fragments) == 0 && message != "" || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(message, f) }) {
		n.Errorf("want warnings with %q, got %q", fragments, message)
	}
}

// awaitEventAbout returns the note of an Event in any namespace.
func awaitEventAbout(n *rig.Namespace, name, reason string) (note string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the Event "+reason+" about "+name, func() error {
		var events eventsv1.EventList
		n.Must(n.Client.List(n.Context(), &events, client.MatchingFields{"regarding.name": name, "reason": reason}))
		if len(events.Items) == 0 {
			return errors.New("there is none")
		}
		note = events.Items[0].Note
		return nil
	})
	return note
}

func wantUntold(n *rig.Namespace, text string, secrets ...string) {
	n.Helper()
	for _, secret := range secrets {
		if strings.Contains(text, secret) {
			n.Errorf("%q is given away: %s", secret, text)
		}
	}
}
