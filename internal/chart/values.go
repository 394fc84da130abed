package chart

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/davit/davit/deploy"
	"github.com/davit/davit/internal/manifest"
)

// Values are those of values.yaml, which describes them.
type Values struct {
	Image             string                       `json:"image"`
	ImagePullPolicy   corev1.PullPolicy            `json:"imagePullPolicy"`
	ImagePullSecrets  []string                     `json:"imagePullSecrets,omitempty"`
	Replicas          int                          `json:"replicas"`
	CreateNamespace   bool                         `json:"createNamespace"`
	GlobalNamespace   string                       `json:"globalNamespace"`
	Defaults          Defaults                     `json:"defaults"`
	Marketplace       bool                         `json:"marketplace"`
	APIPort           int                          `json:"apiPort"`
	Monitoring        Monitoring                   `json:"monitoring"`
	Args              []string                     `json:"args,omitempty"`
	Env               []corev1.EnvVar              `json:"env,omitempty"`
	Files             map[string]string            `json:"files,omitempty"`
	Secrets           []string                     `json:"secrets,omitempty"`
	Volumes           []corev1.Volume              `json:"volumes,omitempty"`
	VolumeMounts      []corev1.VolumeMount         `json:"volumeMounts,omitempty"`
	Resources         *corev1.ResourceRequirements `json:"resources,omitempty"`
	NodeSelector      map[string]string            `json:"nodeSelector,omitempty"`
	Tolerations       []corev1.Toleration          `json:"tolerations,omitempty"`
	Affinity          corev1.Affinity              `json:"affinity"`
	PriorityClassName string                       `json:"priorityClassName"`
	PodAnnotations    map[string]string            `json:"podAnnotations,omitempty"`
}

// Defaults are the objects that an OLM install comes with.
type Defaults struct {
	Groups             bool   `json:"groups"`
	OperatorsNamespace string `json:"operatorsNamespace"`
	Catalog            bool   `json:"catalog"`
	CatalogImage       string `json:"catalogImage"`
}

// Monitoring is about the objects for the Prometheus Operator.
type Monitoring struct {
	Enabled bool              `json:"enabled"`
	Labels  map[string]string `json:"labels,omitempty"`
	DocsURL string            `json:"docsURL"`
}

// maxFiles leaves room below the 1 MiB of a ConfigMap, and of the Secret in which setup keeps the values.
const maxFiles = 768 << 10

// DefaultValues returns those of values.yaml.
func DefaultValues() (Values, error) {
	data, err := deploy.Chart.ReadFile("chart/values.yaml")
	if err != nil {
		return Values{}, err
	}
	return Values{}.With(data)
}

// With lays a YAML or JSON file over v as Helm does: maps are merged, lists
// are replaced, and null removes.
func (v Values) With(file []byte) (Values, error) {
	docs, err := manifest.Documents(file)
	if err != nil {
		return v, err
	}
	merged, err := json.Marshal(v)
	if err != nil {
		return v, err
	}
	for _, doc := range docs {
		if doc[0] != '{' {
			return v, errors.New("is not a map of values")
		}
		if merged, err = jsonpatch.MergePatch(merged, doc); err != nil {
			return v, err
		}
	}
	var out Values
	unknown, err := strictjson.UnmarshalStrict(merged, &out)
	return out, errors.Join(append(unknown, err)...)
}

// Over returns the file that turns base into v.
func (v Values) Over(base Values) ([]byte, error) {
	from, err := json.Marshal(base)
	if err != nil {
		return nil, err
	}
	to, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(from, to)
}

// Validate refuses what values.schema.json does, and files that no ConfigMap holds.
func (v Values) Validate() error {
	for _, value := range [][2]string{{"globalNamespace", v.GlobalNamespace}, {"defaults.operatorsNamespace", v.Defaults.OperatorsNamespace}} {
		if len(validation.IsDNS1123Label(value[1])) > 0 {
			return fmt.Errorf("%s is %q, which cannot be the name of a namespace", value[0], value[1])
		}
	}
	for _, value := range [][2]string{{"image", v.Image}, {"defaults.catalogImage", v.Defaults.CatalogImage}} {
		if value[1] == "" || strings.ContainsFunc(value[1], unicode.IsSpace) {
			return fmt.Errorf("%s is %q, which cannot be the name of an image", value[0], value[1])
		}
	}
	size := 0
	for _, name := range slices.Sorted(maps.Keys(v.Files)) {
		if problems := validation.IsConfigMapKey(name); len(problems) > 0 {
			return fmt.Errorf("files has the name %q: %s", name, problems[0])
		}
		if !utf8.ValidString(v.Files[name]) {
			return fmt.Errorf("the file %s is not UTF-8 text; put it in a Secret and mount that", name)
		}
		size += len(v.Files[name])
	}
	switch {
	case size > maxFiles:
		return fmt.Errorf("files has %d KiB, and the limit is %d; mount them as volumes", size>>10, maxFiles>>10)
	case v.Replicas < 1:
		return fmt.Errorf("replicas is %d, and must be at least 1", v.Replicas)
	case v.APIPort < 1024 || v.APIPort > 65535 || v.APIPort == 8081 || v.APIPort == 8443:
		return fmt.Errorf("apiPort is %d, and must be from 1024 to 65535, but neither 8081 nor 8443", v.APIPort)
	case !slices.Contains([]corev1.PullPolicy{corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, v.ImagePullPolicy):
		return fmt.Errorf("imagePullPolicy is %q, and must be Always, IfNotPresent or Never", v.ImagePullPolicy)
	}
	return nil
}
