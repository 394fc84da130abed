package copies

import (
	"reflect"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/tenancy"
)

func running(namespace string, created int64, targets ...string) original {
	c := fixture.Operator{Package: "shop", Version: "1.0.0"}.CSV()
	c.Namespace, c.CreationTimestamp, c.Status.Phase = namespace, metav1.Unix(created, 0), v1alpha1.CSVPhaseSucceeded
	c.Spec.InstallModes = append(c.Spec.InstallModes, v1alpha1.InstallMode{Type: v1alpha1.InstallModeTypeSingleNamespace, Supported: true})
	return original{c, []tenancy.Group{{Namespace: namespace, Targets: targets, Provided: tenancy.APIs(c)}}}
}

func TestChoose(t *testing.T) {
	failed := func(o original, reason v1alpha1.ConditionReason) original {
		o.Status.Phase, o.Status.Reason = v1alpha1.CSVPhaseFailed, reason
		return o
	}
	for name, tc := range map[string]struct {
		policy    policy
		namesakes []original
		want      string
	}{
		"global":               {namesakes: []original{running("a", 0, "")}, want: "a"},
		"its own namespace":    {namesakes: []original{running("ns", 0, "")}},
		"not a target":         {namesakes: []original{running("a", 0, "b")}},
		"off":                  {policy{disabled: true, protected: []string{"b"}}, []original{running("a", 0, "")}, ""},
		"off but protected":    {policy{disabled: true, protected: []string{"ns"}}, []original{running("a", 0, "")}, "a"},
		"off but listed":       {policy{disabled: true}, []original{running("a", 0, "ns")}, "a"},
		"the older":            {namesakes: []original{running("a", 2, ""), running("b", 1, "")}, want: "b"},
		"in conflict":          {namesakes: []original{failed(running("a", 0, ""), v1alpha1.CSVReasonInterOperatorGroupOwnerConflict)}},
		"unsupported":          {namesakes: []original{failed(running("a", 0, ""), v1alpha1.CSVReasonUnsupportedOperatorGroup)}, want: "a"},
		"the one that can run": {namesakes: []original{failed(running("a", 0, ""), v1alpha1.CSVReasonUnsupportedOperatorGroup), running("b", 1, "")}, want: "b"},
	} {
		got := ""
		if o := tc.policy.choose(tc.namesakes, "ns"); o != nil {
			got = o.Namespace
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestOnlyAFreshPassingPhaseWaits(t *testing.T) {
	o, now := running("a", 0, ""), time.Unix(1000, 0)
	for _, tc := range []struct {
		phase     v1alpha1.ClusterServiceVersionPhase
		age, want time.Duration
	}{
		{v1alpha1.CSVPhaseInstalling, time.Second, linger - time.Second},
		{v1alpha1.CSVPhaseInstalling, linger, 0},
		{v1alpha1.CSVPhaseInstalling, -time.Hour, 0},
		{v1alpha1.CSVPhaseSucceeded, 0, 0},
	} {
		o.Status.Phase, o.Status.LastTransitionTime = tc.phase, new(metav1.NewTime(now.Add(-tc.age)))
		if got := o.unsettled(now); got != tc.want {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}

func TestFingerprint(t *testing.T) {
	template := newTemplate(running("a", 0, "").csv)
	wrote := func(manager string, second int64, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, Subresource: "status", Time: new(metav1.Unix(second, 0)), FieldsV1: metav1.NewFieldsV1(`{"f:status":{` + fields + `}}`)}
	}
	also := func(entry metav1.ManagedFieldsEntry) func(*metav1.ObjectMeta) {
		return func(m *metav1.ObjectMeta) { m.ManagedFields = append(m.ManagedFields, entry) }
	}
	for name, tc := range map[string]struct {
		edit         func(*metav1.ObjectMeta)
		body, status bool
	}{
		"intact":          {func(*metav1.ObjectMeta) {}, true, true},
		"spec":            {func(m *metav1.ObjectMeta) { m.Generation++ }, false, true},
		"label":           {func(m *metav1.ObjectMeta) { m.Labels["a"] = "b" }, false, true},
		"annotation":      {func(m *metav1.ObjectMeta) { m.Annotations["a"] = "b" }, false, true},
		"owner":           {func(m *metav1.ObjectMeta) { m.OwnerReferences = make([]metav1.OwnerReference, 1) }, false, true},
		"no status":       {func(m *metav1.ObjectMeta) { m.ManagedFields = nil }, true, false},
		"a field removed": {func(m *metav1.ObjectMeta) { m.ManagedFields = m.ManagedFields[1:] }, true, false},
		"another writer":  {also(wrote("kubectl", 1, `"f:phase":{}`)), true, false},
		"a later status":  {also(wrote(statusManager+"later", 3, `"f:phase":{}`)), true, false},
		"a tie":           {also(wrote(statusManager+"later", 2, `"f:phase":{}`)), true, false},
	} {
		m := &metav1.PartialObjectMetadata{ObjectMeta: template.body("ns", 1).ObjectMeta}
		m.Generation, m.ManagedFields = 1, []metav1.ManagedFieldsEntry{
			wrote(statusManager+"earlier", 1, `".":{},"f:cleanup":{},"f:message":{},"f:reason":{}`),
			wrote(statusManager+template.statusDigest, 2, `"f:phase":{}`),
		}
		tc.edit(&m.ObjectMeta)
		once, _ := slim(m)
		twice, _ := slim(m.DeepCopy())
		f := cachedFingerprint(&m.ObjectMeta)
		if (f.body == template.intact.body) != tc.body || (f.status == template.intact.status) != tc.status || f.origin != "a" || !reflect.DeepEqual(once, twice) {
			t.Errorf("%s: got %+v, where intact is %+v", name, f, template.intact)
		}
	}
}
