---
# Source: beacon/templates/ingress.yaml

---
# Source: beacon/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: beacon
  labels:
    helm.sh/chart: beacon-0.3.0
  annotations:
imagePullSecrets:
  - name: beacon-pull
---
# Source: beacon/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: beacon
  labels:
    replicas: 2
data:
  enabled: "yes"
  config.yaml: |
    level: info
    period: 10s
---
# Source: beacon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "beacon:reader"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
# Source: beacon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "beacon:reader"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "beacon:reader"}
subjects:
  - {kind: ServiceAccount, name: beacon, namespace: default}
---
# Source: beacon/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: beacon
  namespace: default
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: beacon
---
# Source: beacon/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: beacon
  labels:
    app.kubernetes.io/managed-by: Helm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: beacon
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: beacon
        app.kubernetes.io/component: controller
        app.kubernetes.io/managed-by: Helm
    spec:
      serviceAccountName: beacon
      securityContext:
        {}
      containers:
        - name: beacon
          image: "registry.invalid/beacon:0.3.0"
          resources:
            null
---
# Source: beacon/templates/tests/test-connection.yaml
apiVersion: v1
kind: Pod
metadata:
  name: "beacon-test-connection"
  annotations:
    "helm.sh/hook": test
spec:
  containers:
    - {name: wget, image: registry.invalid/busybox}
  restartPolicy: Never
