package apiserver

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
)

func TestAccess(t *testing.T) {
	r := newRig(t)
	team, other := newNamespace(t), newNamespace(t)
	r.addCatalog(r.GlobalNamespace, "main", loaded(&content{}, "clock"))
	r.addCatalog(team, "own", loaded(&content{}, "radio"))
	r.addCatalog(other, "secret", loaded(&content{}, "safe"))
	meta := metav1.ObjectMeta{Namespace: team, Name: "browse"}
	must(t, admin.Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"packages.operators.coreos.com"}, Resources: []string{"packagemanifests"}, Verbs: []string{"get", "list"}},
		{APIGroups: []string{"catalogs.davit.dev"}, Resources: []string{"previews"}, Verbs: []string{"create"}},
	}}))
	must(t, admin.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "tenant"}},
	}))
	r.start()

	t.Run("a tenant has one namespace", func(t *testing.T) {
		c, _ := connect(t, "tenant")
		sandboxtest.Eventually(t, "the binding holds", func() error { return c.Create(t.Context(), newPreview(team, team)) })
		must(t, r.writes.has("subjectaccessreviews"))
		equal(t, "list", list(t, c, client.InNamespace(team)), []string{team + "/clock@main", team + "/radio@own"})
		equal(t, "selected", list(t, c, client.InNamespace(team), client.MatchingLabels{"catalog-namespace": other}), nil)
		wantError(t, c.List(t.Context(), &packagesv1.PackageManifestList{}, client.InNamespace(other)), apierrors.IsForbidden)
		wantError(t, c.List(t.Context(), &packagesv1.PackageManifestList{}), apierrors.IsForbidden)
		wantError(t, c.Create(t.Context(), newPreview(other, other)), apierrors.IsForbidden)
	})
	t.Run("a user without rights has none", func(t *testing.T) {
		c, _ := connect(t, "stranger")
		_, err := get(t, c, team, "radio")
		wantError(t, err, apierrors.IsForbidden)
		wantError(t, c.Create(t.Context(), newPreview(team, team)), apierrors.IsForbidden)
	})
	// The cluster refuses those requests before they get here, so this asks directly.
	t.Run("the server checks rights too", func(t *testing.T) {
		rights, err := newAuthorizer(kubernetes.NewForConfigOrDie(sandbox.Config))
		must(t, err)
		for namespace, want := range map[string]bool{team: true, other: false} {
			decision, _, err := rights.Authorize(t.Context(), authorizer.AttributesRecord{
				User: &user.DefaultInfo{Name: "tenant"}, Verb: "list", ResourceRequest: true, Path: packagesPath(namespace),
				Namespace: namespace, APIGroup: packagesv1.GroupVersion.Group, Resource: "packagemanifests",
			})
			must(t, err)
			equal(t, "allowed in "+namespace, decision == authorizer.DecisionAllow, want)
		}
	})
	t.Run("only the cluster can name a user", func(t *testing.T) {
		spec := registered(t, packagesAPI).Spec
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(spec.CABundle)
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "davit-api." + r.Namespace + ".svc"}}
		defer transport.CloseIdleConnections()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprintf("https://127.0.0.1:%d%s", *spec.Service.Port, packagesPath(team)), nil)
		must(t, err)
		request.Header.Set("X-Remote-User", "tenant")
		response, err := transport.RoundTrip(request)
		must(t, err)
		must(t, response.Body.Close())
		equal(t, "status", response.StatusCode, http.StatusUnauthorized)
	})
}
