// Package installed works out, from the objects of one namespace, which
// operators are there and which Subscription each belongs to. It is pure.
package installed

import (
	"cmp"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Operator is one install: a CSV, and those that it is still replacing.
type Operator struct {
	CSV *v1alpha1.ClusterServiceVersion
	// Replaced are its predecessors that still exist, nearest first.
	Replaced []*v1alpha1.ClusterServiceVersion
}

// Has reports whether the named CSV is this install's newest or a predecessor.
func (o *Operator) Has(name string) bool {
	return o.CSV.Name == name || o.Replaces(name)
}

// Replaces reports whether the named CSV is one of the predecessors.
func (o *Operator) Replaces(name string) bool {
	return slices.ContainsFunc(o.Replaced, func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == name })
}

// All returns its CSVs, newest first.
func (o *Operator) All() []*v1alpha1.ClusterServiceVersion {
	return append([]*v1alpha1.ClusterServiceVersion{o.CSV}, o.Replaced...)
}

// HasRun reports whether its newest CSV has succeeded, now or before.
func (o *Operator) HasRun() bool {
	return slices.ContainsFunc(o.CSV.Status.Conditions, func(c v1alpha1.ClusterServiceVersionCondition) bool {
		return c.Phase == v1alpha1.CSVPhaseSucceeded
	})
}

// Operators are the installs of a namespace, oldest first.
type Operators []*Operator

// Survey groups CSVs into installs. Copies count for nothing.
func Survey(csvs []v1alpha1.ClusterServiceVersion) Operators {
	var originals []*v1alpha1.ClusterServiceVersion
	byName := map[string]*v1alpha1.ClusterServiceVersion{}
	for i := range csvs {
		if csv := &csvs[i]; !csv.IsCopied() {
			originals = append(originals, csv)
			byName[csv.Name] = csv
		}
	}
	slices.SortFunc(originals, ByAge)

	var all Operators
	replaced := map[string]bool{}
	for _, csv := range originals {
		op := &Operator{CSV: csv, Replaced: predecessors(csv, byName)}
		for _, old := range op.Replaced {
			replaced[old.Name] = true
		}
		all = append(all, op)
	}
	return slices.DeleteFunc(all, func(op *Operator) bool { return replaced[op.CSV.Name] })
}

// predecessors follows spec.replaces. A CSV on its way out, or in a circle of
// replacements, replaces nothing: either would take a working version with it.
func predecessors(csv *v1alpha1.ClusterServiceVersion, byName map[string]*v1alpha1.ClusterServiceVersion) []*v1alpha1.ClusterServiceVersion {
	if csv.DeletionTimestamp != nil {
		return nil
	}
	var chain []*v1alpha1.ClusterServiceVersion
	for old := byName[csv.Spec.Replaces]; old != nil && !slices.Contains(chain, old); old = byName[old.Spec.Replaces] {
		if old == csv {
			return nil
		}
		chain = append(chain, old)
	}
	return chain
}

// Edge is a new spec.replaces for a CSV.
type Edge struct {
	CSV      *v1alpha1.ClusterServiceVersion
	Replaces string
}

// Promote returns the changes, in a safe order, after which the named CSV
// replaces from and nothing replaces it. Those that it replaced stay in the chain.
func Promote(csvs []v1alpha1.ClusterServiceVersion, name, from string) []Edge {
	find := func(name string) int {
		return slices.IndexFunc(csvs, func(csv v1alpha1.ClusterServiceVersion) bool { return csv.Name == name && !csv.IsCopied() })
	}
	own, behind := find(name), ""
	if own >= 0 && csvs[own].Spec.Replaces != from && find(csvs[own].Spec.Replaces) >= 0 {
		behind = csvs[own].Spec.Replaces
	}
	var edges []Edge
	for i := range csvs {
		if csv := &csvs[i]; csv.Spec.Replaces == name && !csv.IsCopied() {
			edges = append(edges, Edge{csv, behind})
		}
	}
	if own >= 0 && csvs[own].Spec.Replaces != from {
		edges = append(edges, Edge{&csvs[own], from})
	}
	return edges
}

// Find returns the install that has the named CSV, or nil.
func (ops Operators) Find(name string) *Operator {
	for _, op := range ops {
		if op.Has(name) {
			return op
		}
	}
	return nil
}

// ByAge orders objects oldest first, and by name within the same second.
func ByAge[T metav1.Object](a, b T) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}
