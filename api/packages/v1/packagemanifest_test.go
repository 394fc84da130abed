package v1

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

// Every field, under the name by which clients of OLM read it.
const everyField = `
apiVersion: packages.operators.coreos.com/v1
kind: PackageManifest
metadata: {name: radio, namespace: team}
spec: {}
status:
  catalogSource: main
  catalogSourceDisplayName: Main
  catalogSourceNamespace: olm
  catalogSourcePublisher: ""
  packageName: radio
  provider: {name: Acme, url: https://acme.example}
  defaultChannel: stable
  deprecation: {message: package}
  channels:
  - name: stable
    currentCSV: radio.v1.0.0
    deprecation: {message: channel}
    entries: [{name: radio.v1.0.0, version: 1.0.0, deprecation: {message: entry}}]
    currentCSVDesc:
      displayName: Radio
      version: 1.0.0
      provider: {}
      annotations: {capabilities: Basic Install}
      keywords: [sound]
      links: [{name: Home, url: https://acme.example}]
      maintainers: [{name: Ann, email: ann@acme.example}]
      maturity: alpha
      description: Plays.
      installModes: [{type: OwnNamespace, supported: false}]
      customresourcedefinitions:
        owned: [{name: dials.acme.example, version: v1, kind: Dial, displayName: Dial, description: Turns.}]
      apiservicedefinitions:
        required: [{name: waves, group: acme.example, version: v1, kind: Wave}]
      nativeApis: [{group: "", version: v1, kind: Pod}]
      minKubeVersion: 1.30.0
      relatedImages: [registry.invalid/radio:v1]
`

func TestWireFormat(t *testing.T) {
	var manifest PackageManifest
	if err := yaml.UnmarshalStrict([]byte(everyField), &manifest); err != nil {
		t.Fatal(err)
	}
	encoded, err := json.Marshal(manifest)
	if err != nil {
		t.Fatal(err)
	}
	var want, got map[string]any
	if err := yaml.Unmarshal([]byte(everyField), &want); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(encoded, &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
