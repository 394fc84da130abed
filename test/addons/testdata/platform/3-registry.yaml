apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: platform-registry}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: platform-registry, namespace: default}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: platform-registry, namespace: default}
---
apiVersion: v1
kind: Service
metadata: {name: docker-registry, namespace: default}
spec:
  clusterIP: 10.3.0.25
  selector: {app: platform-registry}
  ports: [{port: 5000}]
