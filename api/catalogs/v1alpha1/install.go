package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Install is what davit knows of one package in one namespace, and has that
// package's name. It is computed when it is read, and cannot be listed.
type Install struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Status InstallStatus `json:"status"`
}

// InstallStatus may hold nothing but Revisions, since those outlive the operator.
type InstallStatus struct {
	// CSVs are the installed one, and then those that it is still replacing.
	CSVs []string `json:"csvs,omitempty"`
	// Targets are the namespaces that it watches. An empty name stands for all.
	Targets []string `json:"targets,omitempty"`
	// Revisions are the latest few, oldest first.
	Revisions []Revision `json:"revisions,omitempty"`
	// Rejected are the versions that were rolled back, and are not tried again.
	Rejected []Rejection `json:"rejected,omitempty"`
	// Requires are the packages in its namespace that meet its requirements.
	Requires []string `json:"requires,omitempty"`
	// RequiredBy are the operators that would lack a requirement without it.
	RequiredBy []Dependant `json:"requiredBy,omitempty"`
	// Parts are the objects that were written for it.
	Parts []Part `json:"parts,omitempty"`
}

// Action is how a revision came about.
type Action string

// The actions.
const (
	ActionInstall  Action = "Install"
	ActionUpgrade  Action = "Upgrade"
	ActionRollback Action = "Rollback"
	// ActionAdopt records an operator that was there before davit managed it.
	ActionAdopt Action = "Adopt"
)

// Revision is one version that was installed.
type Revision struct {
	Number           int         `json:"number"`
	Action           Action      `json:"action"`
	Version          string      `json:"version"`
	CSV              string      `json:"csv"`
	Channel          string      `json:"channel,omitempty"`
	Catalog          string      `json:"catalog,omitempty"`
	CatalogNamespace string      `json:"catalogNamespace,omitempty"`
	Time             metav1.Time `json:"time"`
}

// Rejection is a version that was rolled back.
type Rejection struct {
	Version string `json:"version"`
	CSV     string `json:"csv"`
	// Automatic means that it missed its deadline, and nobody asked for the rollback.
	Automatic bool `json:"automatic,omitempty"`
	// Cause is why it did not run, if that was known.
	Cause string `json:"cause,omitempty"`
}

// Dependant is an installed operator that needs another.
type Dependant struct {
	Namespace string `json:"namespace"`
	CSV       string `json:"csv"`
	// Package is empty if it is not known.
	Package string `json:"package,omitempty"`
}

// Part is an object of an installed operator.
type Part struct {
	Object Object `json:"object"`
	// Lasting is set where deleting the CSV does not delete the object.
	Lasting bool `json:"lasting,omitempty"`
	// Shared is set where another install has the same lasting object, or requires the CRD.
	Shared bool `json:"shared,omitempty"`
}
