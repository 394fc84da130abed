package cli

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// A reminder is a ConfigMap that stands for an uninstall under way. The Subscriptions
// and CSVs that go first are all that tells where an operator was, and what came with it.
const (
	reminderFormat = 1
	keyReminder    = "uninstall"
)

type reminder struct {
	Format       int      `json:"format"`
	Package      string   `json:"package"`
	Dependencies []string `json:"dependencies,omitempty"`
}

// reminderName has a hash, since not every package's name is fit for an object.
func reminderName(pkg string) string {
	return fmt.Sprintf("davit-uninstall-%.8x", sha256.Sum256([]byte(pkg)))
}

func newReminders(namespace string, pkgs, dependencies []string) []*corev1.ConfigMap {
	return collect(pkgs, func(pkg string) *corev1.ConfigMap {
		text, _ := json.Marshal(reminder{reminderFormat, pkg, dependencies}) // It always encodes.
		return &corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: reminderName(pkg)},
			Data:       map[string]string{keyReminder: string(text)},
		}
	})
}

// leaveReminders returns those that it could write. An uninstall needs no right to ConfigMaps, and no quota.
func (a *app) leaveReminders(ctx context.Context, r *removal) ([]*corev1.ConfigMap, error) {
	for i, object := range r.reminders {
		if err := a.client.ConfigMaps.Apply(ctx, object, false); apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			if len(r.Operators) > len(r.reminders) {
				a.say("warning: namespace %s takes no ConfigMap from you, so if this is interrupted, uninstall the dependencies by name", r.Namespace)
			}
			return r.reminders[:i], nil
		} else if err != nil {
			return nil, err
		}
	}
	return r.reminders, nil
}

func (a *app) dropReminders(ctx context.Context, reminders []*corev1.ConfigMap) error {
	for _, object := range reminders {
		if err := a.deleteObject(ctx, catalogs.Object{Version: "v1", Kind: object.Kind, Namespace: object.Namespace, Name: object.Name}); err != nil {
			return err
		}
	}
	return nil
}

// begunRemovals returns those of pkgs that an earlier run did not finish with, and the dependencies that were to go too.
func (a *app) begunRemovals(ctx context.Context, namespace string, pkgs []string) ([]string, error) {
	var begun []string
	for _, pkg := range pkgs {
		object, err := a.client.ConfigMaps.Find(ctx, namespace, reminderName(pkg))
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		} else if object == nil {
			continue
		}
		var r reminder
		if json.Unmarshal([]byte(object.Data[keyReminder]), &r) != nil || r.Format != reminderFormat || r.Package != pkg || slices.Contains(r.Dependencies, "") {
			return nil, finding.New("", finding.Ref("ConfigMap", namespace, object.Name), "does not tell of an uninstall of %s in format %d", pkg, reminderFormat).
				WithRemedy("run the davit that wrote it, or delete it")
		}
		begun = append(append(begun, pkg), r.Dependencies...)
	}
	return slices.Compact(slices.Sorted(slices.Values(begun))), nil
}

// namespaceToLeave is namespaceOf, but also finds an uninstall that has deleted the Subscription.
func (a *app) namespaceToLeave(ctx context.Context, pkg string) (string, error) {
	if a.namespace != "" {
		return a.namespace, nil
	}
	reminders, err := a.client.ConfigMaps.ListMetadata(ctx, kube.Query{Name: reminderName(pkg)})
	if err != nil && !apierrors.IsForbidden(err) {
		return "", err
	} else if len(reminders) == 0 {
		return a.namespaceOf(ctx, pkg)
	}
	subs, _, err := a.subscriptions(ctx)
	if err != nil {
		return "", err
	}
	namespaces := slices.Concat(collect(reminders, (*metadata).GetNamespace), collect(subscriptionsTo(pkg, subs), (*subscription).GetNamespace))
	if namespaces = slices.Compact(slices.Sorted(slices.Values(namespaces))); len(namespaces) > 1 {
		return "", refusal("%s is subscribed to or partly uninstalled in several namespaces: %s", pkg, finding.List(namespaces)).WithRemedy("choose one with -n")
	}
	return namespaces[0], nil
}

// addNamelessCSV gives an install the last CSV of its history, if that exists. One
// that was adopted may name no package, and was known by the Subscription alone.
func (a *app) addNamelessCSV(ctx context.Context, namespace string, install *catalogs.InstallStatus) error {
	if len(install.CSVs) > 0 || len(install.Revisions) == 0 {
		return nil
	}
	csv := csvObject(namespace, install.Revisions[len(install.Revisions)-1].CSV)
	live, err := kube.Holding[metadata](a.client, csv).Find(ctx, namespace, csv.Name)
	if live != nil {
		install.CSVs, install.Parts = []string{csv.Name}, []catalogs.Part{{Object: csv}}
	}
	return err
}
