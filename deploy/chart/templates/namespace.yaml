{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ toJson .Release.Namespace }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
  # It holds catalogs, operators and the records of all installs.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
