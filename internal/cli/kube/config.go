package kube

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/finding"
)

// ErrNoKubeconfig means that the user has named no cluster in any way.
var ErrNoKubeconfig = errors.New("no kubeconfig")

// Load finds the cluster and the default namespace as kubectl does, except
// that it never guesses localhost:8080. Both arguments may be empty.
func Load(kubeconfig, context string) (*rest.Config, string, error) {
	rules := loadingRules(kubeconfig)
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})

	config, err := loader.ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err) && !configured(kubeconfig):
		return nil, "", ErrNoKubeconfig
	case clientcmd.IsEmptyConfig(err):
		return nil, "", problem("no cluster is selected in %s", finding.List(rules.GetLoadingPrecedence())).
			WithRemedy("check that the kubeconfig exists and has a current context, or pass --context")
	case err != nil:
		return nil, "", problem("cannot use the kubeconfig: %v", err).WithRemedy("check --kubeconfig, --context and $KUBECONFIG")
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", fmt.Errorf("reading the kubeconfig's namespace: %w", err)
	}
	return config, namespace, nil
}

// Contexts returns the names of the kubeconfig's contexts.
func Contexts(kubeconfig string) ([]string, error) {
	config, err := loadingRules(kubeconfig).Load()
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(config.Contexts)), nil
}

func loadingRules(kubeconfig string) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil // Reading must not copy the user's files about.
	return rules
}

// configured tells whether the user has a kubeconfig, however broken.
func configured(kubeconfig string) bool {
	if kubeconfig != "" || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		return true
	}
	_, err := os.Lstat(clientcmd.RecommendedHomeFile)
	return !errors.Is(err, fs.ErrNotExist)
}
