apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: telescope.v0.1.0
spec:
  version: 0.1.0
  minKubeVersion: 1.99.0
  displayName: Telescope
  description: An example that is refused, because it needs more than the cluster has.
  keywords: [example]
  provider: {name: Example}
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - {name: telescopes.telescope.example.com, kind: Telescope, version: v1}
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: telescope
          rules:
            - apiGroups: [telescope.example.com]
              resources: [telescopes]
              verbs: [get, list, watch, update]
      deployments:
        - name: telescope
          spec:
            selector:
              matchLabels: {app: telescope}
            template:
              metadata:
                labels: {app: telescope}
              spec:
                serviceAccountName: telescope
                containers:
                  - name: operator
                    image: registry.example.com/telescope:v0.1.0
