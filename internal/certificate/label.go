package certificate

import davit "github.com/davit/davit/api/v1alpha1"

// A Secret that holds one of davit's certificates has this label and value, by which the manager caches it.
const (
	LabelStored = davit.Prefix + "stored"
	Stored      = "certificate"
)
