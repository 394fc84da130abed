{{- if .Values.files }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: davit-files
  {{ template "davit.metadata" . }}
data: {{ toJson .Values.files }}
{{- end }}
