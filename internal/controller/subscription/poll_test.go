package subscription

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"
)

func TestAPollAloneResolvesNothing(t *testing.T) {
	before := &v1alpha1.CatalogSource{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"}}
	after := before.DeepCopy()
	after.ResourceVersion, after.Status.LatestImageRegistryPoll = "2", new(metav1.Now())
	if moreThanAPoll.Update(event.UpdateEvent{ObjectOld: before, ObjectNew: after}) {
		t.Error("the time of a poll passes")
	}
	after.Status.GRPCConnectionState = &v1alpha1.GRPCConnectionState{LastObservedState: "TRANSIENT_FAILURE"}
	if !moreThanAPoll.Update(event.UpdateEvent{ObjectOld: before, ObjectNew: after}) {
		t.Error("a poll that failed does not pass")
	}
}
