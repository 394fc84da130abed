apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: database.v1.0.0
spec:
  version: 1.0.0
  displayName: Database
  description: An example that stands alone.
  keywords: [example]
  provider: {name: Example}
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - {name: databases.database.example.com, kind: Database, version: v1}
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: database
          rules:
            - apiGroups: [database.example.com]
              resources: [databases]
              verbs: [get, list, watch, update]
      deployments:
        - name: database
          spec:
            selector:
              matchLabels: {app: database}
            template:
              metadata:
                labels: {app: database}
              spec:
                serviceAccountName: database
                containers:
                  - name: operator
                    image: registry.example.com/database:v1.0.0
