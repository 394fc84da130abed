apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: importers.importer.example.com
  creationTimestamp: null
spec:
  group: importer.example.com
  names: {kind: Importer, listKind: ImporterList, plural: importers, singular: importer}
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
status:
  acceptedNames: {kind: "", plural: ""}
