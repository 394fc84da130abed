package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	openShiftConfig    = "/apis/config.openshift.io/v1/"
	openShiftNamespace = "openshift-config"
)

// mirrorKinds are OpenShift's three, with the field of the spec that lists their mirrors.
var mirrorKinds = []struct {
	kind, path, field string
	tags              bool
}{
	{"ImageDigestMirrorSet", openShiftConfig + "imagedigestmirrorsets", "imageDigestMirrors", false},
	{"ImageContentSourcePolicy", "/apis/operator.openshift.io/v1alpha1/imagecontentsourcepolicies", "repositoryDigestMirrors", false},
	{"ImageTagMirrorSet", openShiftConfig + "imagetagmirrorsets", "imageTagMirrors", true},
}

type mirrorSet struct {
	Source             string
	Mirrors            []string
	MirrorSourcePolicy string
}

// mirrorUse is a source, and whether it is pulled by tag or by digest.
type mirrorUse struct {
	source string
	tags   bool
}

// addOpenShift reads what OpenShift gives to its nodes. Elsewhere it finds nothing.
func (l *Loader) addOpenShift(ctx context.Context, c *Config) error {
	if err := l.addMirrorSets(ctx, c); err != nil {
		return err
	}
	var image struct {
		Spec struct {
			AdditionalTrustedCA struct{ Name string }
			RegistrySources     struct{ AllowedRegistries, BlockedRegistries, InsecureRegistries []string }
		}
	}
	// Only an administrator can have made this object, unlike a namespace called openshift-config.
	if found, err := l.get(ctx, openShiftConfig+"images/cluster", &image); !found {
		return err
	}
	if err := l.addSecrets(ctx, &c.Keys, types.NamespacedName{Namespace: openShiftNamespace, Name: "pull-secret"}); err != nil {
		return err
	}
	authorities, err := l.configMap(ctx, image.Spec.AdditionalTrustedCA.Name)
	if err != nil {
		return err
	}
	for host, text := range authorities {
		// A ConfigMap's key cannot have a colon.
		c.authoritiesOf[canonicalHost(strings.Replace(host, "..", ":", 1))] = text + "\n"
	}
	sources := image.Spec.RegistrySources
	allowed, allowedErr := parsePrefixes(sources.AllowedRegistries, true)
	insecure, insecureErr := parsePrefixes(sources.InsecureRegistries, true)
	if err := errors.Join(allowedErr, insecureErr, c.block(sources.BlockedRegistries)); err != nil {
		return fmt.Errorf("spec.registrySources of Image cluster: %w", err)
	}
	if c.insecure = append(c.insecure, insecure...); len(allowed) > 0 {
		c.allowed = append(c.allowed, allowList{"the cluster's Image configuration", allowed})
	}
	return l.addProxy(ctx, c)
}

// addProxy leaves a proxy from the manager's environment in force.
func (l *Loader) addProxy(ctx context.Context, c *Config) error {
	var proxy struct {
		Spec   struct{ TrustedCA struct{ Name string } }
		Status struct{ HTTPProxy, HTTPSProxy, NoProxy string }
	}
	if found, err := l.get(ctx, openShiftConfig+"proxies/cluster", &proxy); !found {
		return err
	}
	if s := proxy.Status; c.proxy == nil {
		c.proxy = (&httpproxy.Config{HTTPProxy: s.HTTPProxy, HTTPSProxy: s.HTTPSProxy, NoProxy: s.NoProxy}).ProxyFunc()
	}
	authorities, err := l.configMap(ctx, proxy.Spec.TrustedCA.Name)
	if text := authorities["ca-bundle.crt"]; text != "" {
		c.authorities += text + "\n"
	}
	return err
}

func (l *Loader) configMap(ctx context.Context, name string) (map[string]string, error) {
	if name == "" {
		return nil, nil
	}
	var cm corev1.ConfigMap
	_, err := l.get(ctx, "/api/v1/namespaces/"+openShiftNamespace+"/configmaps/"+name, &cm)
	return cm.Data, err
}

func (l *Loader) addMirrorSets(ctx context.Context, c *Config) error {
	var uses []mirrorUse
	lists := map[mirrorUse][][]string{}
	for _, k := range mirrorKinds {
		var list struct {
			Items []struct {
				Metadata struct{ Namespace, Name string }
				Spec     json.RawMessage
			}
		}
		if _, err := l.get(ctx, k.path, &list); err != nil {
			return err
		}
		for _, item := range list.Items {
			// The real kinds have no namespace. On other clusters, a tenant's
			// operator could bring a namespaced CRD of the same name.
			if item.Metadata.Namespace != "" {
				continue
			}
			sets, err := parseMirrorSets(item.Spec, k.field)
			if err != nil {
				return fmt.Errorf("%s %s: %w", k.kind, item.Metadata.Name, err)
			}
			for _, set := range sets {
				use := mirrorUse{set.Source, k.tags}
				if lists[use] == nil {
					uses = append(uses, use)
				}
				lists[use] = append(lists[use], set.Mirrors)
				r := c.rules[set.Source]
				r.blocked = r.blocked || set.MirrorSourcePolicy == "NeverContactSource"
				c.rules[set.Source] = r
			}
		}
	}
	for _, use := range uses {
		r := c.rules[use.source]
		for _, location := range mergeOrders(lists[use]) {
			r.mirrors = append(r.mirrors, mirror{location: location, digests: !use.tags, tags: use.tags})
		}
		c.rules[use.source] = r
	}
	return nil
}

// parseMirrorSets leaves out those without mirrors, which have no effect.
func parseMirrorSets(spec json.RawMessage, field string) (sets []mirrorSet, err error) {
	var fields map[string]json.RawMessage
	if spec != nil {
		err = json.Unmarshal(spec, &fields)
	}
	if fields[field] != nil {
		err = json.Unmarshal(fields[field], &sets)
	}
	sets = slices.DeleteFunc(sets, func(set mirrorSet) bool { return len(set.Mirrors) == 0 })
	for i := 0; i < len(sets) && err == nil; i++ {
		if sets[i].Source, err = parsePrefix(sets[i].Source, true); err == nil {
			sets[i].Mirrors, err = parsePrefixes(sets[i].Mirrors, false)
		}
	}
	return sets, err
}

// mergeOrders joins lists, and keeps the order of each unless they contradict one another.
func mergeOrders(lists [][]string) (merged []string) {
	for {
		lists = slices.DeleteFunc(lists, func(list []string) bool { return len(list) == 0 })
		if len(lists) == 0 {
			return merged
		}
		free := slices.IndexFunc(lists, func(list []string) bool {
			return !slices.ContainsFunc(lists, func(other []string) bool { return slices.Contains(other[1:], list[0]) })
		})
		next := lists[max(free, 0)][0]
		merged = append(merged, next)
		for i := range lists {
			lists[i] = slices.DeleteFunc(lists[i], func(location string) bool { return location == next })
		}
	}
}
