package plan

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// format1 is in clusters. It must open, and give the same name, for as long as format 1 is written.
const format1 = `{"format":1,"approval":"Manual","subscriptions":[{"name":"shop","uid":"u1"}],"items":[` +
	`{"package":"store","csv":"store.v1","version":"1.0.0","digest":"d1","catalog":"c","catalogNamespace":"olm","channel":"stable",` +
	`"image":"example.com/store:v1","subscription":"store-stable-c-olm","generate":true,"revision":0,"requiredBy":["shop.v2"]},` +
	`{"package":"shop","csv":"shop.v2","version":"2.0.0","digest":"d2","catalog":"c","catalogNamespace":"olm","channel":"stable",` +
	`"subscription":"shop","from":"shop.v1","replaces":"shop.v1","revision":3}]}`

const format1Name = "install-11dfd9530d41e2fb2be2"

func stored(text string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Name: format1Name, Annotations: map[string]string{Annotation: text}}
}

func TestFormat1(t *testing.T) {
	p, invalid := Read(stored(format1))
	if invalid != nil {
		t.Fatal(invalid)
	}
	if ip := p.InstallPlan("ns", 1); ip.Name != format1Name || ip.Annotations[Annotation] != format1 || ip.Spec.Approved {
		t.Errorf("got %+v", ip)
	}
}

func TestAnEditedPlanDoesNotOpen(t *testing.T) {
	if _, invalid := Read(stored(strings.Replace(format1, "d2", "d3", 1))); invalid == nil {
		t.Error("other content passes under the approved name")
	}
}

func TestGeneratedName(t *testing.T) {
	name := func(channel string, taken bool) string {
		return GeneratedName(&Item{Package: "db", Channel: channel, Catalog: "c", CatalogNamespace: "olm"}, func(string) bool { return taken })
	}
	if got := name("v4.8", false); got != "db-v4.8-c-olm" {
		t.Error(got)
	}
	seen := map[string]bool{"db-v4.8-c-olm": true}
	for _, got := range []string{name("v4.8", true), name("Stable_1", false), name("stable/1", false), name(strings.Repeat("x", 253), false)} {
		if problems := validation.IsDNS1123Subdomain(got); len(problems) > 0 || seen[got] {
			t.Error(got, problems)
		}
		seen[got] = true
	}
}
