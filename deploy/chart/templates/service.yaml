apiVersion: v1
kind: Service
metadata:
  name: davit-api
  {{ template "davit.metadata" . }}
spec:
  type: ClusterIP
  selector: {{ template "davit.selector" }}
  ports:
  - {name: api, protocol: TCP, port: 443, targetPort: api}
  - {name: metrics, protocol: TCP, port: 8443, targetPort: metrics}
