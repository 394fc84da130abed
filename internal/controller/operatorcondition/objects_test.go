package operatorcondition

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"
)

func TestMirrorSettles(t *testing.T) {
	var condition operatorsv2.OperatorCondition
	if err := yaml.Unmarshal([]byte(`
metadata: {generation: 7, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  conditions:
  - {type: Upgradeable, status: "False", lastTransitionTime: "2026-01-02T00:00:00.5+02:00"}
  - {type: Timeless, status: "True", lastTransitionTime: "0001-01-01T00:00:00Z"}
  - {type: Upgradeable, status: "True", lastTransitionTime: "2026-01-03T00:00:00Z"}
status:
  conditions:
  - {type: Dropped, status: "True", observedGeneration: 3, lastTransitionTime: "2026-01-01T00:00:00Z"}
`), &condition); err != nil {
		t.Fatal(err)
	}
	stored, _ := json.Marshal(mirror(&condition))
	if err := json.Unmarshal(stored, &condition.Status.Conditions); err != nil {
		t.Fatal(err)
	}
	type summary struct {
		Status     string
		Generation int64
	}
	got := map[string]summary{}
	for _, c := range condition.Status.Conditions {
		if got[c.Type] = (summary{string(c.Status), c.ObservedGeneration}); c.LastTransitionTime.IsZero() {
			t.Errorf("%s has no time, which the CRD requires", c.Type)
		}
	}
	if diff := cmp.Diff(map[string]summary{"Dropped": {"True", 3}, "Upgradeable": {"False", 7}, "Timeless": {"True", 7}}, got); diff != "" {
		t.Error(diff)
	}
	if again := mirror(&condition); !equality.Semantic.DeepEqual(again, condition.Status.Conditions) {
		t.Errorf("a second pass would write %v over %s", again, stored)
	}
}

func TestAccounts(t *testing.T) {
	for strategy, want := range map[string][]string{
		`{deployments: [{name: d}]}`:                       {"default"},
		`{permissions: [{serviceAccountName: "No Name"}]}`: {"default"},
		`{permissions: [{serviceAccountName: b}], clusterPermissions: [{serviceAccountName: b}, {serviceAccountName: a}],
		  deployments: [{spec: {template: {spec: {serviceAccountName: c}}}}]}`: {"a", "b", "c"},
	} {
		var csv v1alpha1.ClusterServiceVersion
		if err := yaml.Unmarshal([]byte(strategy), &csv.Spec.InstallStrategy.StrategySpec); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, accounts(&csv)); diff != "" {
			t.Errorf("%s: %s", strategy, diff)
		}
	}
}
