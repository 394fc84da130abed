apiVersion: v1
kind: ServiceAccount
metadata:
  name: davit-manager
  {{ template "davit.metadata" . }}
---
# A bundle may ask for any right, and only one who holds a right can grant it.
# The manager's APIServices belong to this binding, and so go with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: davit-manager
  labels: {{ template "davit.labels" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
- {kind: ServiceAccount, name: davit-manager, namespace: {{ toJson .Release.Namespace }}}
