apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: shop.v1.1.0
  labels:
    tier: front
  annotations:
    alm-examples: '[{"apiVersion": "shop.example.com/v1", "kind": "Basket"}]'
    capabilities: Basic Install
    categories: Database, Storage
    olm.skipRange: "<1.1.0"
spec:
  displayName: Shop
  version: 1.1.0
  replaces: shop.v1.0.0
  minKubeVersion: 1.20.0
  provider: {name: Example}
  maintainers:
  - {name: Shop team, email: shop@example.com}
  links:
  - {name: Home, url: "https://example.com/shop"}
  icon:
  - {mediatype: image/png, base64data: AAAA}
  installModes:
  - {type: AllNamespaces, supported: true}
  - {type: OwnNamespace, supported: false}
  relatedImages:
  - {name: operand, image: "example.com/operand:v1"}
  customresourcedefinitions:
    owned:
    - name: baskets.shop.example.com
      version: v1
      kind: Basket
      description: What a customer buys.
  webhookdefinitions:
  - generateName: check.shop.example.com
    type: ValidatingAdmissionWebhook
    deploymentName: shop-operator
    containerPort: 443
    sideEffects: None
    admissionReviewVersions: [v1]
    rules:
    - {apiGroups: [shop.example.com], apiVersions: [v1], resources: [baskets], operations: [CREATE]}
  - generateName: convert.shop.example.com
    type: ConversionWebhook
    deploymentName: "shop-operator"
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1, v1beta1]
    conversionCRDs: [baskets.shop.example.com]
  install:
    strategy: deployment
    spec:
      permissions:
      - serviceAccountName: shop-account
        rules:
        - apiGroups: [apps]
          resources:
          - deployments
          - daemonsets
          verbs: [get, watch]
        - apiGroups: ["", batch]
          resources: [pods, pods/log, jobs]
          verbs: [list]
        - apiGroups: ["shop.example.com"]
          resources: [baskets/status, tills]
          verbs: [update, weigh]
      deployments:
      - name: shop-operator
        spec:
          selector:
            matchLabels: {app: shop}
          template:
            metadata:
              labels: {app: shop, tier: back}
            spec:
              serviceAccountName: "shop-account"
              containers:
              - name: operator
                image: example.com/shop:v1.1.0
                resources:
                  requests: {cpu: 10m, memory: 32Mi}
                volumeMounts:
                - {name: scratch, mountPath: /scratch}
                - {name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs}
              volumes:
              - {name: scratch, emptyDir: {}}
