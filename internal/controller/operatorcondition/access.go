package operatorcondition

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/finding"
)

// spareSuffix ends the name of the Role and RoleBinding where the CSV's own is
// taken. Binding to a Role of someone else's would hand out its rights.
const spareSuffix = ":condition"

// namesakes maps a Role or RoleBinding to the CSV that could use its name.
func namesakes(_ context.Context, o client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: o.GetNamespace(), Name: strings.TrimSuffix(o.GetName(), spareSuffix)}}}
}

// pair is the Role and the RoleBinding of one name. Those that do not exist have no UID.
type pair struct {
	role    rbacv1.Role
	binding rbacv1.RoleBinding
}

func (p *pair) objects() []client.Object { return []client.Object{&p.binding, &p.role} }

func (p *pair) freeFor(condition metav1.Object) bool {
	return (p.binding.UID == "" || p.binding.RoleRef == roleRef(p.binding.Name)) && !slices.ContainsFunc(p.objects(), func(o client.Object) bool {
		return o.GetUID() != "" && !controlledBy(o, conditionKind, condition.GetName())
	})
}

// keepAccess writes the first pair whose name is free, and clears the other.
func (c *Controller) keepAccess(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, condition metav1.Object) error {
	granted := false
	for _, name := range []string{csv.Name, csv.Name + spareSuffix} {
		p, err := c.readPair(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: name})
		switch {
		case err != nil:
		case !granted && p.freeFor(condition):
			granted, err = true, c.grant(ctx, p, csv, condition)
		default:
			err = c.revoke(ctx, p, condition)
		}
		if err != nil {
			return err
		}
	}
	if granted {
		return nil
	}
	return reconcile.TerminalError(finding.New(finding.OwnerConflict, finding.Ref(conditionKind.Kind, csv.Namespace, csv.Name),
		"cannot be opened to its operator: others have Roles or RoleBindings named %s and %s", csv.Name, csv.Name+spareSuffix).WithRemedy("rename one of them"))
}

func (c *Controller) readPair(ctx context.Context, key client.ObjectKey) (*pair, error) {
	p := &pair{}
	var errs []error
	for _, o := range p.objects() {
		o.SetNamespace(key.Namespace)
		o.SetName(key.Name)
		errs = append(errs, client.IgnoreNotFound(c.Cached.Get(ctx, key, o)))
	}
	return p, errors.Join(errs...)
}

// grant binds only once the Role is known to say what it should.
func (c *Controller) grant(ctx context.Context, p *pair, csv *v1alpha1.ClusterServiceVersion, condition metav1.Object) error {
	if err := c.write(ctx, &p.role, func() { allow(&p.role, condition) }); err != nil {
		return err
	}
	return c.write(ctx, &p.binding, func() { bind(&p.binding, condition, csv) })
}

// write creates or updates object, as it was read, if edit changes it.
func (c *Controller) write(ctx context.Context, object client.Object, edit func()) error {
	before := object.DeepCopyObject()
	switch edit(); {
	case object.GetUID() == "":
		return c.Cached.Create(ctx, object)
	case equality.Semantic.DeepEqual(before, object):
		return nil
	}
	return c.Cached.Update(ctx, object)
}

func (c *Controller) revoke(ctx context.Context, p *pair, condition metav1.Object) error {
	for _, o := range p.objects() {
		if controlledBy(o, conditionKind, condition.GetName()) && o.GetDeletionTimestamp() == nil {
			if err := c.remove(ctx, o); err != nil {
				return err
			}
		}
	}
	return nil
}
