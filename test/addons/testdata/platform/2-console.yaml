apiVersion: v1
kind: ConfigMap
metadata: {name: platform-console, namespace: kube-system}
data: {title: Console}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: platform-console, namespace: kube-system}
---
apiVersion: v1
kind: Service
metadata: {name: platform-console, namespace: kube-system}
spec:
  selector: {app: platform-console}
  ports: [{port: 443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: platform-console, namespace: kube-system}
spec:
  selector: {matchLabels: {app: platform-console}}
  template:
    metadata: {labels: {app: platform-console}}
    spec:
      serviceAccountName: platform-console
      containers: [{name: console, image: "registry.invalid/console:1", envFrom: [{configMapRef: {name: platform-console}}]}]
