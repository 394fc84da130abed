package check

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// shaped makes a CRD of a text such as "v1* v2+ hook". A version that is marked
// * is the storage version, ^ was one, - is not served, + has the field
// spec.colour, and ! refuses a long spec.size. The word hook has the Service
// "ns/shop-service" convert, and other a Service that no bundle has.
func shaped(text string) *crd {
	c := shop.CRD()
	first := c.Spec.Versions[0]
	c.Spec.Versions = nil
	for word := range strings.FieldsSeq(text) {
		if word == "hook" || word == "other" {
			c.Spec.Conversion = render.Conversion(&v1alpha1.WebhookDescription{DeploymentName: strings.Replace(word, "hook", "shop", 1)}, "ns", nil)
			continue
		}
		v := *first.DeepCopy()
		v.Name, v.Storage, v.Served = strings.TrimRight(word, "*^-+!"), strings.Contains(word, "*"), !strings.Contains(word, "-")
		if strings.ContainsAny(word, "*^") {
			c.Status.StoredVersions = append(c.Status.StoredVersions, v.Name)
		}
		fields := schemaOf(&v).Properties["spec"].Properties
		if strings.Contains(word, "+") {
			fields["colour"] = props{Type: "string"}
		}
		if strings.Contains(word, "!") {
			fields["size"] = props{Type: "string", MaxLength: new(int64(1))}
		}
		c.Spec.Versions = append(c.Spec.Versions, v)
	}
	return c
}

// shapeOf is the reverse of shaped, but for ^.
func shapeOf(c *crd) string {
	var words []string
	for _, v := range c.Spec.Versions {
		fields := schemaOf(&v).Properties["spec"].Properties
		word := v.Name
		for i, marked := range []bool{v.Storage, !v.Served, fields["colour"].Type != "", fields["size"].MaxLength != nil} {
			if marked {
				word += "*-+!"[i : i+1]
			}
		}
		words = append(words, word)
	}
	if service := ConversionService(c); service != nil {
		words = append(words, strings.Replace(strings.TrimSuffix(service.Name, "-service"), "shop", "hook", 1))
	}
	return strings.Join(words, " ")
}

func widgetIn(namespace, name string, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"kind": "Widget", "metadata": map[string]any{"namespace": namespace, "name": name}, "spec": spec}}
}

// crdCase is a change of the CRD, which has one object unless it is empty.
type crdCase struct {
	live, next string
	// install has no CSV to replace. Any CSV whose CRD says hook declares that webhook.
	install, rollback, shared, migrate bool
	empty, coloured, unreadable        bool
	// writtenAs is the version in its managedFields.
	writtenAs          string
	converter, shipped Backend

	// want has the codes, with a question mark after that of a warning, and says are fragments of them.
	want string
	says []string
	// written is the CRD that the plan writes, if that is not next, and moved the one that starts a migration.
	written, moved string
}

func (tc crdCase) objects(t *testing.T, live *crd) Objects {
	return func(name string) iter.Seq2[*unstructured.Unstructured, error] {
		return func(yield func(*unstructured.Unstructured, error) bool) {
			if !serves(live, name) || tc.converter.down() && !slices.Contains(live.Status.StoredVersions, name) {
				t.Errorf("%s is read, and cannot be", name)
			}
			spec := map[string]any{"size": "large"}
			if _, described := schemaOf(version(live, name)).Properties["spec"].Properties["colour"]; described && tc.coloured {
				spec["colour"] = "red"
			}
			if tc.unreadable {
				yield(nil, errors.New("down"))
			} else if !tc.empty {
				object := widgetIn("ns", "one", spec)
				object.SetManagedFields([]metav1.ManagedFieldsEntry{{APIVersion: shop.Group() + "/" + tc.writtenAs}})
				yield(object, nil)
			}
		}
	}
}

func csvFor(shape string) *v1alpha1.ClusterServiceVersion {
	o := shop
	if strings.Contains(shape, "hook") {
		o = o.WithWebhooks(v1alpha1.ConversionWebhook)
	}
	csv := o.CSV()
	csv.Namespace, csv.Spec.CustomResourceDefinitions.Owned[0].Version = "ns", storageVersion(shaped(shape))
	return csv
}

func runCRDCases(t *testing.T, cases map[string]crdCase) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			next, live := shaped(tc.next), &LiveCRD{CRD: shaped(tc.live), Converter: tc.converter, Shipped: tc.shipped}
			if !tc.install {
				live.Replaced = csvFor(tc.live)
			}
			if tc.shared {
				live.Owners = []types.NamespacedName{{Namespace: "elsewhere", Name: "shop.v9.0.0"}}
			}
			if tc.migrate {
				live.CRD.Annotations = map[string]string{davit.AnnotationMigrate: "true"}
			}
			op := &render.Operator{CSV: csvFor(tc.next), CRDs: []*crd{next}, Rollback: tc.rollback}
			in := Input{Group: tenancy.Group{Namespace: "ns", Targets: []string{""}}, Operators: []*render.Operator{op}, Facts: Facts{CRDs: map[string]*LiveCRD{next.Name: live}}}
			in.Examine(t.Context(), op, live, next, tc.objects(t, live.CRD))

			findings := safeCRDUpdates(&in, op)
			var codes, moved []string
			for _, f := range findings {
				codes = append(codes, string(f.Code)+map[bool]string{true: "?"}[f.Warning])
			}
			if strings.Join(codes, " ") != tc.want {
				t.Errorf("got %v, want %q: %v", codes, tc.want, findings)
			}
			for _, fragment := range tc.says {
				if !strings.Contains(fmt.Sprint(findings), fragment) {
					t.Errorf("%v lacks %q", findings, fragment)
				}
			}
			if tc.written == "" {
				tc.written = tc.next
			}
			for _, move := range in.StorageMoves() {
				moved = append(moved, shapeOf(move.CRD))
			}
			if shapeOf(next) != tc.written || strings.Join(moved, ",") != tc.moved {
				t.Errorf("writes %q after the move %q, want %q after %q", shapeOf(next), moved, tc.written, tc.moved)
			}
		})
	}
}

func TestStoredObjects(t *testing.T) {
	runCRDCases(t, map[string]crdCase{
		"wider":                     {live: "v1*", next: "v1*+", unreadable: true},
		"stricter":                  {live: "v1*", next: "v1*!", want: "StoredObjectsInvalid SchemaNarrowed?", says: []string{"Widget ns/one (spec.size: may not be more than 1 byte)"}},
		"stricter with no objects":  {live: "v1*", next: "v1*!", empty: true, want: "SchemaNarrowed?", says: []string{"v1 .spec.size (maxLength)"}},
		"stricter in every version": {live: "v1 v2*", next: "v1! v2*!", want: "StoredObjectsInvalid SchemaNarrowed?", says: []string{"version v2"}},
		"stricter in another":       {live: "v1 v2*", next: "v1! v2*", want: "StoredObjectsInvalid SchemaNarrowed?"},
		"a converter may help":      {live: "v1 v2* hook", next: "v1! v2* hook", want: "StoredObjectsInvalid? SchemaNarrowed?"},
		"no converter can help":     {live: "v1 v2* hook", next: "v1 v2*! hook", want: "StoredObjectsInvalid SchemaNarrowed?"},
		"a new version":             {live: "v1*", next: "v1 v2*!", want: "StoredObjectsInvalid?"},
		"a new converted version":   {live: "v1*", next: "v1 v2*! hook"},
		"unreadable":                {live: "v1*", next: "v1*!", unreadable: true, want: "CheckSkipped? SchemaNarrowed?"},
		"unused field goes":         {live: "v1*+", next: "v1*", want: "SchemaNarrowed?"},
		"upgrade prunes":            {live: "v1*+", next: "v1*", coloured: true, want: "FieldsPruned? SchemaNarrowed?", says: []string{"Widget ns/one (spec.colour)"}},
		"install prunes":            {live: "v1*+", next: "v1*", coloured: true, install: true, want: "FieldsPruned SchemaNarrowed?"},
		"another owner":             {live: "v1*+", next: "v1*", coloured: true, shared: true, want: "SharedCRD?"},
	})
}

func TestStoredVersions(t *testing.T) {
	const removed = "StoredVersionRemoved SchemaNarrowed?"
	runCRDCases(t, map[string]crdCase{
		"never stored":            {live: "v1 v2*", next: "v2*", want: "SchemaNarrowed?"},
		"once written":            {live: "v1 v2*", next: "v2*", writtenAs: "v1", want: "ManagedFieldsStranded? SchemaNarrowed?", says: []string{"Widget ns/one (v1)"}},
		"once written, asked":     {live: "v1 v2*", next: "v2*", writtenAs: "v1", migrate: true, want: "SchemaNarrowed?"},
		"once stored":             {live: "v1^ v2*", next: "v2*", want: removed, says: []string{"kubectl annotate crd widgets.shop.example.com davit.dev/migrate=true", "will rewrite every object as v2"}},
		"once stored, asked":      {live: "v1^ v2*", next: "v2*", migrate: true, want: removed, says: []string{"wait"}},
		"still stored":            {live: "v1* v2", next: "v2*", want: removed, says: []string{"make v2 the CRD's storage version"}},
		"still stored, asked":     {live: "v1* v2-", next: "v2*", migrate: true, want: removed, moved: "v1 v2*"},
		"a version in common":     {live: "v1* v2 hook", next: "v2 v3* hook", migrate: true, want: removed, moved: "v1 v2* hook"},
		"none in common":          {live: "v1*", next: "v2*+", migrate: true, want: removed, moved: "v1 v2*+"},
		"none that is converted":  {live: "v1* v2 hook", next: "v3*", migrate: true, want: removed, says: []string{"has both the old and the new"}},
		"none, and no objects":    {live: "v1* v2 hook", next: "v3*", migrate: true, empty: true, want: removed, moved: "v1 v2 v3* hook"},
		"the move would prune":    {live: "v1*+ v2", next: "v2*", migrate: true, coloured: true, want: removed, says: []string{"v2 lacks fields of 1: Widget ns/one (spec.colour)"}},
		"the move cannot be seen": {live: "v1* v2", next: "v2*", migrate: true, unreadable: true, want: "StoredVersionRemoved CheckSkipped? SchemaNarrowed?", says: []string{"cannot be read"}},
		"the converter is down":   {live: "v1* v2 hook", next: "v2*", migrate: true, converter: Backend{Unready: true}, want: removed, says: []string{"has no ready endpoint"}},
		"more is in the way":      {live: "v1* v2", next: "v2*!", migrate: true, want: "StoredVersionRemoved StoredObjectsInvalid SchemaNarrowed?"},
		"another owner":           {live: "v1* v2", next: "v2*", migrate: true, shared: true, want: "SharedCRD?"},
	})
}

func TestConversion(t *testing.T) {
	gone := Backend{Missing: true}
	runCRDCases(t, map[string]crdCase{
		"revived":                {live: "v1 v2* other", next: "v1 v2* hook", install: true, converter: gone},
		"revived and checked":    {live: "v1 v2* other", next: "v1! v2*! hook", install: true, converter: gone, want: "StoredObjectsInvalid CheckSkipped? SchemaNarrowed?"},
		"dead":                   {live: "v1 v2* other", next: "v1 v2*", install: true, converter: gone, want: "ConversionUnavailable", says: []string{"widgets.shop.example.com", "Service ns/other-service: does not exist"}},
		"no pod":                 {live: "v1 v2* other", next: "v2*", install: true, converter: Backend{Unready: true}, want: "ConversionUnavailable SchemaNarrowed?"},
		"dead with no objects":   {live: "v1 v2* other", next: "v1 v2*", install: true, converter: gone, empty: true},
		"dead and never called":  {live: "v1* other", next: "v1* other", converter: gone, shipped: gone},
		"dead in the bundle":     {live: "v1*", next: "v1 v2* other", shipped: gone, want: "ConversionUnavailable"},
		"the same, no objects":   {live: "v1*", next: "v1 v2* other", shipped: gone, empty: true, want: "ConversionUnavailable?"},
		"someone else's":         {live: "v1^ v2*+ other", next: "v1 v2*+", install: true, written: "v1 v2*+ other"},
		"ended":                  {live: "v1 v2*+ hook", next: "v1 v2*+"},
		"ended by a fix":         {live: "v1 v2*+ hook", next: "v1 v2*+", converter: Backend{Unready: true, Replaced: true}},
		"ended between the same": {live: "v1^ v2* hook", next: "v1 v2*"},
		"ended too early":        {live: "v1^ v2*+ hook", next: "v1 v2*+", want: "ConversionRemoved", says: []string{"stored as v1"}},
		"ended before the move":  {live: "v1* v2+ hook", next: "v1 v2*+", migrate: true, want: "ConversionRemoved", moved: "v1 v2*+ hook"},
	})
}

func TestCRDInARollback(t *testing.T) {
	crashing := Backend{Unready: true, Replaced: true}
	cases := map[string]crdCase{
		"nothing is lost":           {live: "v1*+ v2+", next: "v1*"},
		"field in use":              {live: "v1*+", next: "v1*", coloured: true, want: "CRDKept?", written: "v1*+", says: []string{"Widget ns/one (spec.colour)"}},
		"version in use":            {live: "v1* v2", next: "v1*", writtenAs: "v2", want: "CRDKept?", written: "v1* v2"},
		"the same, converted":       {live: "v1 v2* v3 hook", next: "v1 v2* hook", writtenAs: "v3", want: "CRDKept? ManagedFieldsStranded?", written: "v1 v2* v3- hook"},
		"value in use":              {live: "v1*", next: "v1*!", want: "CRDKept?", written: "v1*"},
		"cannot tell":               {live: "v1*+", next: "v1*", unreadable: true, want: "CRDKept?", written: "v1*+"},
		"stored version":            {live: "v1^- v2*!", next: "v1*", want: "CRDKept?", written: "v1 v2*!", says: []string{"lacks the stored version v2"}},
		"old version is gone":       {live: "v2*", next: "v1*", want: "CRDKept?", written: "v2* v1"},
		"newer one is stricter":     {live: "v1^! v2*", next: "v1*", want: "CRDKept?", written: "v1! v2*", says: []string{"stricter in v1 .spec.size"}},
		"another owner":             {live: "v1- v2*+", next: "v1* v2", shared: true, want: "CRDKept?", written: "v1 v2*+", says: []string{"elsewhere/shop.v9.0.0"}},
		"converter never ran":       {live: "v1* v2+ hook", next: "v1*", converter: crashing},
		"the same, field in use":    {live: "v1*+ v2+ hook", next: "v1*", converter: crashing, coloured: true, want: "CRDKept?", written: "v1*+ v2-+"},
		"old converter takes over":  {live: "v1 v2*+ v3 hook", next: "v1 v2* hook", converter: crashing, coloured: true, want: "CRDKept?", written: "v1 v2*+ v3- hook"},
		"nothing converts back":     {live: "v1^ v2* hook", next: "v1*", want: "RollbackRefused", says: []string{"make v1 the CRD's storage version"}},
		"the same, asked":           {live: "v1^ v2* hook", next: "v1*", migrate: true, want: "RollbackRefused", moved: "v1* v2 hook"},
		"the same, no objects":      {live: "v1^ v2* hook", next: "v1*", empty: true, want: "CRDKept?", written: "v1* v2-"},
		"old converter is too old":  {live: "v1 v2^ v3* hook", next: "v1 v2* hook", converter: crashing, want: "RollbackRefused", says: []string{"no ready endpoint"}},
		"someone else converts":     {live: "v1^ v2* other", next: "v1*", want: "CRDKept?", written: "v1 v2* other"},
		"someone else has given up": {live: "v1* v2 other", next: "v1* v2", converter: Backend{Missing: true}, want: "RollbackRefused"},
	}
	for name, tc := range cases {
		tc.rollback = true
		cases[name] = tc
	}
	runCRDCases(t, cases)
}

func TestTallyNamesOnlyTheGroupsObjects(t *testing.T) {
	var tally Tally
	for _, namespace := range []string{"own", "other", "", "target"} {
		tally.add(widgetIn(namespace, "one", nil), strings.Fields("a b c d e f g"), tenancy.Group{Namespace: "own", Targets: []string{"target"}})
	}
	if want := "Widget own/one (a; b; c; d; e; 2 more), Widget target/one (a; b; c; d; e; 2 more), 2 not named here"; tally.String() != want {
		t.Errorf("got %q, want %q", tally, want)
	}
	for i := range 10_000 {
		tally.add(widgetIn("ns", fmt.Sprint(i), nil), []string{"a"}, group)
	}
	if text := tally.String(); tally.Count != 10_004 || len(tally.Named) < 50 || finding.StatusText(text) != text {
		t.Errorf("counts %d and names %d in %d bytes", tally.Count, len(tally.Named), len(text))
	}
}

func TestMigrationWanted(t *testing.T) {
	for value, want := range map[string]string{"true": "true false", " true\n": "true false", "false": "false false", "yes": "false true", "": "false true"} { //nolint:gocritic // The spaces are the point.
		c := &apiextensionsv1.CustomResourceDefinition{}
		c.Annotations = map[string]string{davit.AnnotationMigrate: value}
		if wanted, malformed := MigrationWanted(c); fmt.Sprint(wanted, malformed != nil) != want {
			t.Errorf("%q: got %v, %v", value, wanted, malformed)
		}
	}
}
