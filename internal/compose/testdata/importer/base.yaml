apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: importeroperator.0.0.0
  annotations:
    capabilities: Basic Install
    alm-examples: |
      [{"apiVersion": "importer.example.com/v1", "kind": "Importer", "metadata": {"name": "importer"}}]
spec:
  displayName: Importer
  description: Imports disk images.
  keywords: [storage]
  minKubeVersion: 1.28.0
  installModes:
  - {type: OwnNamespace, supported: true}
  - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
    - name: importers.importer.example.com
      version: v1
      kind: Importer
      displayName: Importer deployment
      specDescriptors:
      - {path: size, displayName: Size}
