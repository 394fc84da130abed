package addons

import (
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/rig"
)

func TestDependencies(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	after := func(name string) func(*davit.AddonSpec) {
		return func(s *davit.AddonSpec) { s.DependsOn = []string{u.own(name)} }
	}
	u.run(1, widget("NAME", 1), "addon apply NAME-app - --depends-on NAME-api", "warning:", "Addon NAME-api: does not exist")
	u.await("NAME-app", davit.AddonWaiting, "NAME-api")

	u.run(1, widgets("type: integer"), "addon apply NAME-api - --depends-on NAME-app", "NAME-api -> NAME-app -> NAME-api")
	u.submit("NAME-api", widgets("type: integer"), after("NAME-app"))
	u.await("NAME-app", davit.AddonBlocked, "NAME-app -> NAME-api -> NAME-app")
	u.apply(0, []string{settings("unrelated", "")})

	u.run(0, "", "addon apply NAME-api --depends-on=")
	u.await("NAME-app", davit.AddonReady)
	u.run(0, "", "wait addon/NAME-api NAME-app -o json", `"addon": "NAME-api"`, `"addon": "NAME-app"`)

	// A cycle needs no new revision.
	rig.Edit(u.Namespace, u.own("NAME-api"), func(x *davit.Addon) { after("NAME-app")(&x.Spec) })
	u.await("NAME-api", davit.AddonBlocked, "NAME-api -> NAME-app -> NAME-api")
	u.await("NAME-app", davit.AddonBlocked, "NAME-app -> NAME-api -> NAME-app")
	rig.Edit(u.Namespace, u.own("NAME-api"), func(x *davit.Addon) { x.Spec.DependsOn = nil })
	u.await("NAME-app", davit.AddonReady)

	u.run(1, "", "addon remove NAME-api", "is needed by NAME-app")
	u.Delete(rig.Get[davit.Addon](u.Namespace, u.own("NAME-api")))
	u.await("NAME-api", davit.AddonRemoving, "is needed by NAME-app")
	u.run(0, "", "addon remove NAME-app")
	rig.AwaitGone[davit.Addon](u.Namespace, u.own("NAME-api"))
}

func TestObjectsOfOthers(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Create(&configMap{ObjectMeta: u.Meta("common"), Data: map[string]string{"v": "unowned"}})
	u.apply(0, []string{settings("common", "v: a")}, "~ ConfigMap NAME/common")
	u.run(1, settings("common", "v: b"), "addon apply NAME-two - -n NAME", "belongs to Addon NAME", "data.v")
	u.run(1, settings("kube-root-ca.crt", "ca.crt: x", "namespace: default"), "addon apply NAME-two -", "belongs to Kubernetes")
	u.run(0, settings("common", "v: a"), "addon apply NAME-two - -n NAME", "is ready")
	uid := rig.Get[configMap](u.Namespace, "common").UID

	// The other takes over what the first lets go of.
	u.run(0, "", "addon remove NAME")
	rig.Await(u.Namespace, "common", func(c *configMap) bool { return c.UID == uid && c.Labels[davit.LabelAddon] == u.own("NAME-two") })

	// A label alone does not make an object an add-on's.
	labelled := &configMap{ObjectMeta: u.Meta("labelled")}
	labelled.Labels = map[string]string{davit.LabelAddon: u.own("NAME-two")}
	u.Create(labelled)
	u.run(0, "", "addon remove NAME-two")
	wantAbsent[configMap](u.Namespace, "common")
	rig.Get[configMap](u.Namespace, "labelled")
}

func TestObjectsOfOperators(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	o := fixture.Operator{Package: "neighbour", Version: "1.0.0", Manifests: map[string]string{"common.yaml": settings("common", "v: operator")}}
	shared.Publish(u.Namespace, o)
	u.Group("own", u.Name)
	u.apply(0, []string{settings("common", "v: addon")})
	u.Subscribe(o.Package)
	u.AwaitBlocked(o.Package, finding.OwnerConflict, "Addon "+u.Name)

	u.run(0, "", "addon remove NAME")
	u.AwaitLatest(o.Package, o.Name())
	changed := o.CRD()
	changed.Spec.Names.ShortNames = []string{"wd"}
	u.apply(1, []string{settings("common", "v: addon"), string(fixture.YAML(t, changed))},
		"ConfigMap NAME/common, which belongs to ClusterServiceVersion NAME/"+o.Name(), changed.Name+", which belongs to ClusterServiceVersion")
}

func TestServiceAccountBoundsTheWrites(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const apply = "addon apply NAME - -n NAME --service-account NAME/deployer"
	u.run(1, settings("a", ""), apply, "ServiceAccount NAME/deployer, which does not exist")
	u.Create(&corev1.ServiceAccount{ObjectMeta: u.Meta("deployer")})
	u.submit("NAME", settings("a", ""), func(s *davit.AddonSpec) { s.ServiceAccount = davit.NamespacedName{Namespace: u.Name, Name: "deployer"} })
	u.await("NAME", davit.AddonBlocked, "system:serviceaccount:NAME:deployer", "forbidden")

	u.Create(&rbacv1.Role{ObjectMeta: u.Meta("deployer"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"create", "patch"}}}})
	u.Create(&rbacv1.RoleBinding{
		ObjectMeta: u.Meta("deployer"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "deployer"}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: "deployer"}},
	})
	u.await("NAME", davit.AddonReady)
	u.apply(1, []string{settings("b", ""), settings("elsewhere", "", "namespace: default")}, "ConfigMap default/elsewhere", "forbidden")
	wantAbsent[configMap](u.Namespace, "b")

	u.apply(1, []string{settings("b", "")}, "refuses to delete it")
	rig.Edit(u.Namespace, "deployer", func(r *rbacv1.Role) { r.Rules[0].Verbs = append(r.Rules[0].Verbs, "delete") })
	u.await("NAME", davit.AddonReady)
	wantAbsent[configMap](u.Namespace, "a")
}

func TestConfigMapIsPinned(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Create(&davit.Addon{ObjectMeta: metav1.ObjectMeta{Name: u.Name}, Spec: davit.AddonSpec{
		Namespace: u.Name, Source: davit.AddonSource{ConfigMap: davit.NamespacedName{Namespace: u.Name, Name: "source"}},
	}})
	u.await("NAME", davit.AddonBlocked, "ConfigMap NAME/source: does not exist")
	u.Create(&configMap{ObjectMeta: u.Meta("source"), Data: map[string]string{"a.yaml": settings("made", "v: a")}})
	x := u.await("NAME", davit.AddonBlocked, "set spec.digest to sha256:")
	digest := regexp.MustCompile(`sha256:\w+`).FindString(x.Status.Conditions[0].Message)
	rig.Edit(u.Namespace, u.Name, func(x *davit.Addon) { x.Spec.Digest = digest })
	u.await("NAME", davit.AddonReady)

	rig.Edit(u.Namespace, "source", func(c *configMap) { c.Data["a.yaml"] = settings("made", "v: b") })
	u.Delete(rig.Get[configMap](u.Namespace, "made"))
	if got := rig.Await[configMap](u.Namespace, "made", nil).Data["v"]; got != "a" {
		t.Errorf("the changed source was applied: %s", got)
	}
	u.run(0, "", "addon apply NAME --configmap NAME/source", `"a" -> "b"`, "is ready at revision 2")
	u.Delete(rig.Get[configMap](u.Namespace, "source"))
	u.run(0, "", "rollback addon/NAME --to 1", `"b" -> "a"`)
	u.run(1, "", "rollback addon/NAME --to 9", "those are: 1, 2, 3")
}

func TestImage(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	repository := imagetest.Registry(t) + "/addon"
	push := func(value string) string {
		files := map[string][]byte{"manifests/sub/a.yaml": []byte(settings("made", "v: "+value)), "manifests/README.md": []byte("# no manifest")}
		image := imagetest.Image(t, nil, imagetest.Layer(t, files))
		imagetest.Push(t, repository+":"+value, image)
		digest, err := image.Digest()
		u.Must(err)
		return repository + "@" + digest.String()
	}
	u.run(1, "", "addon apply NAME -n NAME --image "+repository+":a", "image "+repository+":a")
	push("a")
	u.run(1, "", "addon apply NAME -n NAME --path /other --image "+repository+":a", `no files in "/other"`)
	u.run(0, "", "addon apply NAME -n NAME --image "+repository+":a", "is ready at revision 1")

	pinned := push("b")
	rig.Edit(u.Namespace, u.Name, func(x *davit.Addon) { x.Spec.Digest, x.Spec.Source.Image.Reference = "", pinned })
	u.await("NAME", davit.AddonReady, "revision 2")
	if got := rig.Get[configMap](u.Namespace, "made").Data["v"]; got != "b" {
		t.Errorf("the ConfigMap has %s", got)
	}
	u.run(0, "", "history NAME", "image "+pinned)
}

func TestWrongUsage(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.run(2, "", "addon apply Bad_Name -", "no name for an add-on")
	u.run(2, "", "addon apply NAME - --image x", "only one of")
	u.run(2, "", "addon apply NAME - --service-account deployer", `--service-account "deployer" is not`)
	u.run(1, "", "addon apply NAME -", "has no manifests")
	u.run(1, "", "addon apply NAME absent", "cannot read absent")
	u.run(1, "", "addon apply NAME", "needs manifests")
	u.run(1, "", "history addon/NAME", "there is no add-on NAME")
	u.run(1, "", "sandbox up --service-range 172.18.0.1/16", "did you mean 172.18.0.0/16")
	u.run(1, "", "sandbox up --service-range fd00::/108", "IPv4")
	if err := u.Client.Create(t.Context(), &davit.Addon{ObjectMeta: metav1.ObjectMeta{Name: u.Name}}); err == nil {
		t.Error("an Addon with neither a digest nor a source was accepted")
	}
}
