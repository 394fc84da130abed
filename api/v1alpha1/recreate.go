package v1alpha1

// AnnotationRecreate is set to "true" on a live object to let a plan delete it and
// create it anew where an immutable field changes, although that loses its
// address or its data. It has no effect on a CRD.
const AnnotationRecreate = Prefix + "recreate"
