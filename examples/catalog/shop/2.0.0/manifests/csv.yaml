apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: shop.v2.0.0
spec:
  version: 2.0.0
  replaces: shop.v1.2.0
  displayName: Shop
  description: An example that depends on the database operator.
  keywords: [example]
  provider: {name: Example}
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - {name: shops.shop.example.com, kind: Shop, version: v1}
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: shop
          rules:
            - apiGroups: [shop.example.com]
              resources: [shops]
              verbs: [get, list, watch, update]
      deployments:
        - name: shop
          spec:
            selector:
              matchLabels: {app: shop}
            template:
              metadata:
                labels: {app: shop}
              spec:
                serviceAccountName: shop
                containers:
                  - name: operator
                    image: registry.example.com/shop:v2.0.0
