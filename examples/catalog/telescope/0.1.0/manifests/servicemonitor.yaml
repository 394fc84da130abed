# Only a cluster with the Prometheus operator's CRDs serves this kind.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: telescope
spec:
  selector:
    matchLabels: {app: telescope}
  endpoints:
    - port: metrics
