package store

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
)

// These are in clusters, and must open in every later release.
const (
	content1 = `{"format":1,"properties":[{"type":"olm.package","value":{"packageName":"shop","version":"1.0.0"}}],` +
		`"csv":{"metadata":{"name":"shop.v1.0.0"},"spec":{"version":"1.0.0"}},` +
		`"manifests":[{"group":"policy","version":"v1","kind":"PodDisruptionBudget","name":"budget","object":{"spec":{"minAvailable":1}}}]}`
	record1 = `{"format":1,"namespace":"ns","package":"shop","revisions":[{"number":7,"csv":"shop.v1.0.0","version":"1.0.0","digest":"d",` +
		`"replaces":"shop.v0.9.0","catalog":"c","catalogNamespace":"olm","channel":"stable","plan":"install-1","planUID":"u","time":"2026-01-02T03:04:05Z",` +
		`"action":"Rollback","undoes":{"csv":"shop.v2.0.0","version":"2.0.0"}}],` +
		`"rejected":[{"csv":"shop.v2.0.0","version":"2.0.0","cause":"it crashes","automatic":true,"move":"m"}]}`
)

func open(t *testing.T, text, digestOf string) (*Content, error) {
	t.Helper()
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	return unpack(encoder.EncodeAll([]byte(text), nil), digest([]byte(digestOf)))
}

func TestContentFormat1(t *testing.T) {
	content, err := open(t, content1, content1)
	if err != nil {
		t.Fatal(err)
	}
	m := content.Bundle.Manifests[0]
	got := strings.Join([]string{content.Bundle.CSV.Name, content.Properties[0].Type, m.GVK.String(), m.Name, string(m.JSON)}, " ")
	if want := `shop.v1.0.0 olm.package policy/v1, Kind=PodDisruptionBudget budget {"spec":{"minAvailable":1}}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	first, err := NewContent(content.Bundle, content.Properties)
	if err != nil {
		t.Fatal(err)
	}
	content.Bundle.Manifests[0].File = "renamed.yaml"
	if second, err := NewContent(content.Bundle, content.Properties); err != nil || second.Digest != first.Digest {
		t.Errorf("a file's name changes the digest (%v)", err)
	}
}

func TestDamagedOrNewerContentIsRefused(t *testing.T) {
	if _, err := open(t, strings.Replace(content1, "budget", "other", 1), content1); err == nil {
		t.Error("changed content opens")
	}
	newer := strings.Replace(content1, `"format":1`, `"format":2`, 1)
	if _, err := open(t, newer, newer); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestRecordFormat1(t *testing.T) {
	decode := func(text string) (*Record, error) {
		return decodeRecord(&corev1.Secret{Data: map[string][]byte{keyRecord: []byte(text)}})
	}
	record, err := decode(record1)
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(record); string(again) != record1 {
		t.Errorf("something is lost: %s", again)
	}
	if _, err := decode(strings.Replace(record1, `"format":1`, `"format":2`, 1)); err == nil {
		t.Error("a newer record opens, and would be overwritten")
	}
}
