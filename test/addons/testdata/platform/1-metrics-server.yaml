apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "platform-metrics:auth-delegator"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: platform-metrics, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: platform-metrics-auth-reader, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: platform-metrics, namespace: kube-system}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.platform-metrics.example.com}
spec:
  group: platform-metrics.example.com
  version: v1beta1
  service: {name: platform-metrics, namespace: kube-system}
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 100
  versionPriority: 100
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: platform-metrics, namespace: kube-system}
spec:
  selector: {matchLabels: {app: platform-metrics}}
  template:
    metadata: {labels: {app: platform-metrics}}
    spec:
      serviceAccountName: platform-metrics
      containers: [{name: server, image: "registry.invalid/metrics-server:1", ports: [{containerPort: 443}]}]
---
apiVersion: v1
kind: Service
metadata: {name: platform-metrics, namespace: kube-system}
spec:
  selector: {app: platform-metrics}
  ports: [{port: 443}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: platform-metrics, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: platform-metrics}
rules: [{apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: platform-metrics}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: platform-metrics}
subjects: [{kind: ServiceAccount, name: platform-metrics, namespace: kube-system}]
