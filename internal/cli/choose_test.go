package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	packages "github.com/davit/davit/api/packages/v1"
)

// offerOf makes an offer of shop. Each channel is "NAME VERSION...", and the default is stable.
func offerOf(catalog string, channels ...string) *offer {
	o := &offer{}
	o.Name, o.Status.DefaultChannel = "shop", "stable"
	o.Status.CatalogSourceNamespace, o.Status.CatalogSource, _ = strings.Cut(catalog, "/")
	for _, channel := range channels {
		words := strings.Fields(channel)
		o.Status.Channels = append(o.Status.Channels, packages.PackageChannel{
			Name: words[0],
			Entries: collect(words[1:], func(v string) packages.ChannelEntry {
				return packages.ChannelEntry{Name: "shop.v" + v, Version: v}
			}),
		})
	}
	return o
}

func TestRank(t *testing.T) {
	offers := []*offer{offerOf("olm/b"), offerOf("olm/low"), offerOf("team/z"), offerOf("olm/a"), offerOf("olm/high")}
	rank(offers, "team", map[types.NamespacedName]int{{Namespace: "olm", Name: "high"}: 1, {Namespace: "olm", Name: "low"}: -1})
	if diff := cmp.Diff([]string{"olm/high", "team/z", "olm/a", "olm/b", "olm/low"}, catalogsOf(offers)); diff != "" {
		t.Error(diff)
	}
}

func TestChoices(t *testing.T) {
	offers := []*offer{offerOf("olm/a", "alpha 3.0.0 2.0.0", "stable 2.0.0"), offerOf("team/b", "old 1.0.0", "stable 2.0.0")}
	for _, tc := range []struct {
		wish          wish
		want, wantErr string
	}{
		{wish: wish{}, want: "olm/a stable"},
		{wish: wish{catalog: "b"}, want: "team/b stable"},
		{wish: wish{catalog: "team/b"}, want: "team/b stable"},
		{wish: wish{channel: "old"}, want: "team/b old"},
		{wish: wish{version: "2.0.0"}, want: "olm/a stable shop.v2.0.0"},
		{wish: wish{version: "v3.0.0"}, want: "olm/a alpha shop.v3.0.0"},
		{wish: wish{csv: "shop.v1.0.0"}, want: "team/b old shop.v1.0.0"},
		{wish: wish{catalog: "olm/b"}, wantErr: "it is in: olm/a, team/b"},
		{wish: wish{channel: "alfa"}, wantErr: "it has: alpha, old, stable."},
		{wish: wish{channel: "stable", version: "3.0.0"}, wantErr: "no version 3.0.0 in channel stable; the nearest are: 2.0.0."},
		{wish: wish{csv: "shop.v1.0"}, wantErr: "the nearest are: shop.v1.0.0,"},
	} {
		all, err := tc.wish.choices(offers)
		if tc.wantErr != "" || err != nil {
			if err == nil || tc.wantErr == "" || !strings.Contains(err.Error(), tc.wantErr) {
				t.Errorf("%+v: error %v, want %q", tc.wish, err, tc.wantErr)
			}
			continue
		}
		c := all[0]
		if got := strings.TrimSpace(catalogOf(c.offer).String() + " " + c.channel.Name + " " + c.entry.Name); got != tc.want {
			t.Errorf("%+v: got %s, want %s", tc.wish, got, tc.want)
		}
	}
}

func TestSuggestedNamespace(t *testing.T) {
	for suggested, followed := range map[string]bool{
		"shop-system": true, "": false, "Shop": false, "a.b": false, "default": false, "olm": false,
		"kube-system": false, "openshift-logging": false, "marketplace": false,
	} {
		o := offerOf("marketplace/a", "stable")
		c := choice{offer: o, channel: &o.Status.Channels[0]}
		c.channel.CurrentCSVDesc.Annotations = map[string]string{suggestedNamespaceAnnotation: suggested}
		if got := c.suggestedNamespace(); (got != "") != followed {
			t.Errorf("suggestion %q gives %q", suggested, got)
		}
	}
}

func TestIsImage(t *testing.T) {
	for s, want := range map[string]bool{
		"registry.example.com/catalog:v1": true, "localhost:5000/catalog": true,
		"registry.example.com/catalog@sha256:" + strings.Repeat("a", 64): true,
		"operators": false, "some/operators": false, "./operators": false, "../operators": false, "/srv/operators": false,
	} {
		if got := isImage(s); got != want {
			t.Errorf("isImage(%q) = %t", s, got)
		}
	}
}
