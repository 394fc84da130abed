package apiserver

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"

	catalogsv1alpha1 "github.com/davit/davit/api/catalogs/v1alpha1"
	packagesv1 "github.com/davit/davit/api/packages/v1"
	davit "github.com/davit/davit/api/v1alpha1"
)

// The deep copies are not generated, so this is what notices a new field.
func TestDeepCopiesOfServedKindsShareNothing(t *testing.T) {
	for _, object := range []runtime.Object{&packagesv1.PackageManifestList{}, &catalogsv1alpha1.Preview{}, &catalogsv1alpha1.Install{}, &catalogsv1alpha1.AddonPreview{}, &davit.AddonList{}} {
		randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).MaxDepth(15).Fill(object)
		copied := object.DeepCopyObject()
		if !reflect.DeepEqual(object, copied) {
			t.Errorf("the copy of a %T differs", object)
		}
		wantUnshared(t, reflect.TypeOf(object).String(), reflect.ValueOf(object), reflect.ValueOf(copied))
	}
}

func wantUnshared(t *testing.T, path string, a, b reflect.Value) {
	t.Helper()
	kind := a.Kind()
	if (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map) && !a.IsNil() && a.Pointer() == b.Pointer() {
		t.Errorf("%s is shared", path)
	}
	switch {
	case kind == reflect.Pointer && !a.IsNil():
		wantUnshared(t, path, a.Elem(), b.Elem())
	case kind == reflect.Slice && a.Len() > 0:
		wantUnshared(t, path, a.Index(0), b.Index(0))
	case kind == reflect.Struct:
		for i := range a.NumField() {
			if field := a.Type().Field(i); field.IsExported() {
				wantUnshared(t, path+"."+field.Name, a.Field(i), b.Field(i))
			}
		}
	}
}
