apiVersion: v1
kind: Namespace
metadata:
  name: fleet-system
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    cert-manager.io/inject-ca-from: fleet-system/fleet-serving-cert
  name: ships.fleet.example.com
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: fleet-webhook-service
          namespace: fleet-system
          path: /convert
      conversionReviewVersions:
      - v1
  group: fleet.example.com
  names:
    kind: Ship
    listKind: ShipList
    plural: ships
    singular: ship
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: A Ship sails.
        type: object
    served: true
    storage: true
  - name: v2
    schema:
      openAPIV3Schema:
        type: object
    served: true
    storage: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-controller-manager
  namespace: fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-leader-election
  namespace: fleet-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-manager
rules:
- apiGroups:
  - fleet.example.com
  resources:
  - ships
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-metrics-reader
rules:
- nonResourceURLs:
  - /metrics
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-leader-election
  namespace: fleet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-leader-election
subjects:
- kind: ServiceAccount
  name: fleet-controller-manager
  namespace: fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-manager
subjects:
- kind: ServiceAccount
  name: fleet-controller-manager
  namespace: fleet-system
---
apiVersion: v1
kind: Service
metadata:
  name: fleet-metrics
  namespace: fleet-system
spec:
  ports:
  - port: 8443
  selector:
    control-plane: fleet
---
apiVersion: v1
kind: Service
metadata:
  name: fleet-webhook-service
  namespace: fleet-system
spec:
  ports:
  - port: 443
    targetPort: 9443
  selector:
    control-plane: fleet
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    control-plane: fleet
  name: fleet-controller-manager
  namespace: fleet-system
spec:
  replicas: 1
  selector:
    matchLabels:
      control-plane: fleet
  template:
    metadata:
      labels:
        control-plane: fleet
    spec:
      containers:
      - env:
        - name: RELATED_IMAGE_DECK_HAND
          value: registry.invalid/deck-hand:v1
        image: registry.invalid/fleet:v1
        name: manager
        volumeMounts:
        - mountPath: /tmp/k8s-webhook-server/serving-certs
          name: cert
          readOnly: true
      - image: registry.invalid/proxy:v1
        name: proxy
      serviceAccountName: fleet-controller-manager
      volumes:
      - name: cert
        secret:
          secretName: webhook-server-cert
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fleet-serving-cert
  namespace: fleet-system
spec:
  dnsNames:
  - fleet-webhook-service.fleet-system.svc
  issuerRef:
    kind: Issuer
    name: fleet-selfsigned
  secretName: webhook-server-cert
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fleet-selfsigned
  namespace: fleet-system
spec:
  selfSigned: {}
---
apiVersion: fleet.example.com/v1
kind: Ship
metadata:
  name: fleet-sample
  namespace: fleet-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: fleet-mutating
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: fleet-webhook-service
      namespace: fleet-system
      path: /mutate
  failurePolicy: Fail
  name: mship.example.com
  rules:
  - apiGroups:
    - fleet.example.com
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - ships
  sideEffects: None
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: fleet-validating
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: fleet-webhook-service
      namespace: fleet-system
      path: /validate
  name: vship.example.com
  rules:
  - apiGroups:
    - fleet.example.com
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - ships
  sideEffects: None
