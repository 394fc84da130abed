package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/chart"
)

// maxSetupFile is the size of a Secret, in which the values are kept.
const maxSetupFile = 1 << 20

// setupFlags are the values that the command line gives.
type setupFlags struct {
	changed func(flag string) bool
	// given has a meaning only where the flag was changed.
	given                  chart.Values
	valueFiles, env, files []string
	valueTexts             [][]byte
	reset                  bool
}

func addSetupFlags(cmd *cobra.Command) *setupFlags {
	flags := cmd.Flags()
	f := &setupFlags{changed: flags.Changed}
	v := &f.given
	flags.StringVar(&v.Image, "image", "", "the manager's `image`; without a tag, that of this davit's version")
	flags.StringArrayVar(&v.ImagePullSecrets, "image-pull-secret", nil, "`Secret` with which the nodes pull that image; may be repeated")
	flags.IntVar(&v.Replicas, "replicas", 1, "number of pods; all serve, and the leader writes")
	flags.StringVar(&v.GlobalNamespace, "global-namespace", "", "`namespace` whose catalogs all see (default: olm, or openshift-marketplace on OKD)")
	flags.BoolVar(&v.Defaults.Groups, "default-groups", true, "create OLM's default OperatorGroups, and the namespace for operators; off where OLM or davit has been")
	flags.BoolVar(&v.Defaults.Catalog, "public-catalog", true, "add OLM's default catalog, that of OperatorHub.io; off where OLM or davit has been")
	flags.BoolVar(&v.Marketplace, "marketplace", false, "serve OperatorSources and CatalogSourceConfigs, which read app registries")
	flags.BoolVar(&v.Monitoring.Enabled, "monitoring", false, "add a ServiceMonitor and alerts for the Prometheus Operator")
	flags.StringArrayVar(&v.Args, "manager-arg", nil, "pass a flag to davit-manager, as in --manager-arg=`--log-level=debug`; may be repeated")
	flags.StringArrayVar(&f.env, "env", nil, "set a variable for the manager, as `NAME=VALUE`; may be repeated")
	flags.StringArrayVar(&f.files, "file", nil, "mount a text file, given as `[NAME=]PATH`, at /etc/davit/files/NAME; may be repeated")
	flags.StringArrayVar(&v.Secrets, "mount-secret", nil, "mount the Secret `NAME` at /etc/davit/secrets/NAME/; may be repeated")
	flags.StringArrayVarP(&f.valueFiles, "values", "f", nil, "`file` with values of the chart, which flags override; may be repeated")
	flags.BoolVar(&f.reset, "reset-values", false, "forget the settings of earlier runs")
	return f
}

// read reads the files that the flags name, and refuses what is wrong whatever the cluster has.
func (f *setupFlags) read() error {
	for _, variable := range f.env {
		name, value, assigned := strings.Cut(variable, "=")
		if name == "" || !assigned {
			return fmt.Errorf("--env %q is not NAME=VALUE", variable)
		}
		f.given.Env = slices.DeleteFunc(f.given.Env, func(e corev1.EnvVar) bool { return e.Name == name })
		f.given.Env = append(f.given.Env, corev1.EnvVar{Name: name, Value: value})
	}
	f.given.Files = map[string]string{}
	for _, file := range f.files {
		name, path, named := strings.Cut(file, "=")
		if !named {
			name, path = filepath.Base(file), file
		}
		if _, repeated := f.given.Files[name]; repeated {
			return fmt.Errorf("--file names %s twice; tell them apart as NAME=PATH", name)
		}
		text, err := readSetupFile(path)
		if err != nil {
			return fmt.Errorf("--file: %w", err)
		}
		f.given.Files[name] = string(text)
	}
	for _, path := range f.valueFiles {
		text, err := readSetupFile(path)
		if err != nil {
			return fmt.Errorf("--values: %w", err)
		}
		f.valueTexts = append(f.valueTexts, text)
	}
	values, err := chart.DefaultValues()
	if err == nil {
		values, err = f.over(values)
	}
	if err != nil {
		return err
	}
	return values.Validate()
}

func readSetupFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSetupFile+1))
	if len(text) > maxSetupFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return text, err
}

// over lays the files of values over v, and then the flags.
func (f *setupFlags) over(v chart.Values) (_ chart.Values, err error) {
	for i, text := range f.valueTexts {
		if v, err = v.With(text); err != nil {
			return v, fmt.Errorf("%s: %w", f.valueFiles[i], err)
		}
	}
	g := f.given
	for flag, set := range map[string]func(){
		"image":             func() { v.Image = g.Image },
		"image-pull-secret": func() { v.ImagePullSecrets = g.ImagePullSecrets },
		"replicas":          func() { v.Replicas = g.Replicas },
		"global-namespace":  func() { v.GlobalNamespace = g.GlobalNamespace },
		"default-groups":    func() { v.Defaults.Groups = g.Defaults.Groups },
		"public-catalog":    func() { v.Defaults.Catalog = g.Defaults.Catalog },
		"marketplace":       func() { v.Marketplace = g.Marketplace },
		"monitoring":        func() { v.Monitoring.Enabled = g.Monitoring.Enabled },
		"manager-arg":       func() { v.Args = g.Args },
		"env":               func() { v.Env = g.Env },
		"file":              func() { v.Files = g.Files },
		"mount-secret":      func() { v.Secrets = g.Secrets },
	} {
		if f.changed(flag) {
			set()
		}
	}
	return v, nil
}
