package apiserver

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source"
)

func packagesPath(namespace string) string {
	return "/apis/packages.operators.coreos.com/v1/namespaces/" + namespace + "/packagemanifests"
}

// list returns "NAMESPACE/PACKAGE@CATALOG" for each item.
func list(t *testing.T, c client.Client, options ...client.ListOption) []string {
	t.Helper()
	var manifests packagesv1.PackageManifestList
	must(t, c.List(t.Context(), &manifests, options...))
	var out []string
	for _, m := range manifests.Items {
		out = append(out, m.Namespace+"/"+m.Name+"@"+m.Status.CatalogSource)
	}
	return out
}

func get(t *testing.T, c client.Client, namespace, name string) (*packagesv1.PackageManifest, error) {
	t.Helper()
	manifest := &packagesv1.PackageManifest{}
	return manifest, c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, manifest)
}

func TestPackageManifests(t *testing.T) {
	r, shared := newRig(t), &content{}
	global, team, other := r.GlobalNamespace, newNamespace(t), newNamespace(t)
	main := r.addCatalog(global, "main", loaded(shared, "clock", "radio"))
	r.addCatalog(team, "own", loaded(shared, "radio"))
	r.addCatalog(other, "secret", loaded(shared, "safe"))
	r.start()
	c, warnings := connect(t, "")

	t.Run("a namespace sees its own and the global catalogs", func(t *testing.T) {
		equal(t, "team", list(t, c, client.InNamespace(team)), []string{team + "/clock@main", team + "/radio@own", team + "/radio@main"})
		equal(t, "global", list(t, c, client.InNamespace(global)), []string{global + "/clock@main", global + "/radio@main"})
		equal(t, "absent namespace", list(t, c, client.InNamespace("absent")), []string{"absent/clock@main", "absent/radio@main"})
		all := []string{global + "/clock@main", global + "/radio@main", team + "/radio@own", other + "/safe@secret"}
		equal(t, "all namespaces", list(t, c), slices.Sorted(slices.Values(all)))
		equal(t, "warnings", warnings.take(), nil)
	})
	t.Run("get prefers the namespace's own, and reads one package", func(t *testing.T) {
		shared.takeAsked()
		m, err := get(t, c, team, "radio")
		must(t, err)
		equal(t, "catalog", m.Status.CatalogSource, "own")
		equal(t, "description", m.Status.Channels[0].CurrentCSVDesc.Description, "Makes widgets.")
		equal(t, "bundles read", shared.takeAsked(), []string{"radio.v1.0.0"})
		_, err = get(t, c, team, "safe")
		wantError(t, err, apierrors.IsNotFound, `"safe" not found`)
	})
	t.Run("selectors", func(t *testing.T) {
		in := client.InNamespace(team)
		equal(t, "by name", list(t, c, in, client.MatchingFields{"metadata.name": "clock"}), []string{team + "/clock@main"})
		equal(t, "by catalog", list(t, c, in, client.MatchingLabels{"catalog": "own"}), []string{team + "/radio@own"})
		equal(t, "bundles read", shared.takeAsked(), []string{"clock.v1.0.0", "radio.v1.0.0"})
		equal(t, "by provider", len(list(t, c, in, client.MatchingLabels{"provider": "Example"})), 3)
		equal(t, "by another provider", list(t, c, in, client.MatchingLabels{"provider": "Nobody"}), nil)
		err := c.List(t.Context(), &packagesv1.PackageManifestList{}, client.MatchingFields{"status.catalogSource": "own"})
		wantError(t, err, apierrors.IsBadRequest, "status.catalogSource", "metadata.name")
	})
	t.Run("a client that prefers protobuf gets JSON", func(t *testing.T) {
		body, err := api(sandbox.Config).RESTClient().Get().AbsPath(packagesPath(team)).
			SetHeader("Accept", "application/vnd.kubernetes.protobuf, application/json").DoRaw(t.Context())
		must(t, err)
		equal(t, "is JSON", json.Valid(body), true)
	})
	t.Run("the table follows the display name", func(t *testing.T) {
		main.Spec.DisplayName = "Main\x1b[2J"
		must(t, admin.Update(t.Context(), main))
		sandboxtest.Eventually(t, "the table shows it", func() error {
			var table metav1.Table
			body, err := api(sandbox.Config).RESTClient().Get().AbsPath(packagesPath(team)).
				SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(t.Context())
			must(t, err)
			must(t, json.Unmarshal(body, &table))
			got := fmt.Sprint(table.ColumnDefinitions[1].Name, table.Rows[0].Cells[:2], table.Rows[1].Cells[:2])
			if want := `Catalog[clock Main\x1b[2J] [radio own]`; got != want {
				return fmt.Errorf("got %q, want %q", got, want)
			}
			return nil
		})
	})
	t.Run("packages go with their CatalogSource", func(t *testing.T) {
		must(t, admin.Delete(t.Context(), main))
		sandboxtest.Eventually(t, "only the namespace's own is left", func() error {
			if got := list(t, c, client.InNamespace(team)); len(got) != 1 {
				return fmt.Errorf("got %v", got)
			}
			return nil
		})
	})
}

func TestALargeAnswerIsCompressedOnce(t *testing.T) {
	r, long := newRig(t), strings.Repeat("Makes widgets. ", 20000)
	r.addCatalog(r.GlobalNamespace, "main", loaded(&content{edit: func(csv *operators.ClusterServiceVersion) { csv.Spec.Description = long }}, "radio"))
	r.start()
	body, err := api(sandbox.Config).RESTClient().Get().AbsPath(packagesPath("default")).SetHeader("Accept-Encoding", "gzip").DoRaw(t.Context())
	must(t, err)
	plain, err := gzip.NewReader(bytes.NewReader(body))
	must(t, err)
	var manifests packagesv1.PackageManifestList
	must(t, json.NewDecoder(plain).Decode(&manifests))
	equal(t, "description is whole", manifests.Items[0].Status.Channels[0].CurrentCSVDesc.Description == long, true)
}

func TestIncompleteCatalogs(t *testing.T) {
	r := newRig(t)
	global, slow, broken := r.GlobalNamespace, newNamespace(t), newNamespace(t)
	problem := finding.New("Unreachable", "", "no route")
	stale := loaded(&content{}, "bare", "radio", "unreadable")
	stale.Problem = problem
	r.addCatalog(global, "main", stale)
	late := r.addCatalog(slow, "late", source.State{})
	r.addCatalog(broken, "bad", source.State{Problem: problem})
	r.start()
	c, warnings := connect(t, "")

	t.Run("a package without display data is listed", func(t *testing.T) {
		equal(t, "list", list(t, c, client.InNamespace(global)), []string{global + "/bare@main", global + "/radio@main", global + "/unreadable@main"})
		equal(t, "warnings", warnings.take(), []string{"cannot read the description of unreadable; the manager's log has the cause"})
		must(t, r.logs.has("/private/path"))
		m, err := get(t, c, global, "bare")
		must(t, err)
		equal(t, "channels", m.Status.Channels, []packagesv1.PackageChannel{{
			Name: "stable", CurrentCSV: "bare.v1.0.0", CurrentCSVDesc: packagesv1.CSVDescription{Version: "1.0.0"},
			Entries: []packagesv1.ChannelEntry{{Name: "bare.v1.0.0", Version: "1.0.0"}},
		}})
	})
	t.Run("a catalog that failed is named", func(t *testing.T) {
		_, err := get(t, c, broken, "clock")
		wantError(t, err, apierrors.IsNotFound)
		must(t, warnings.has("failed to load, with the cause in its status: CatalogSource "+broken+"/bad"))
	})
	t.Run("nothing is called absent while a catalog loads", func(t *testing.T) {
		list(t, c, client.InNamespace(slow))
		must(t, warnings.has("still loading: CatalogSource "+slow+"/late"))
		err := api(sandbox.Config).RESTClient().Get().AbsPath(packagesPath(slow), "clock").MaxRetries(0).Do(t.Context()).Error()
		wantError(t, err, apierrors.IsServiceUnavailable, "clock", slow+"/late")
		_, retry := apierrors.SuggestsClientDelay(err)
		equal(t, "asks for a retry", retry, true)

		r.Sources.Put(client.ObjectKeyFromObject(late), loaded(&content{}, "clock"))
		_, err = get(t, c, slow, "clock")
		must(t, err)
	})
}
