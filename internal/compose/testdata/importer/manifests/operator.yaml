apiVersion: v1
kind: ServiceAccount
metadata: {name: importer-operator, namespace: importer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: importer-operator}
rules:
- {apiGroups: [importer.example.com], resources: [importers], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: importer-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: importer-operator}
subjects:
- {kind: ServiceAccount, name: importer-operator, namespace: importer}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: importer-operator, namespace: importer}
spec:
  selector:
    matchLabels: {name: importer-operator}
  template:
    metadata:
      labels: {name: importer-operator}
    spec:
      serviceAccountName: importer-operator
      containers:
      - name: operator
        env:
        - {name: VERBOSITY, value: "1"}
