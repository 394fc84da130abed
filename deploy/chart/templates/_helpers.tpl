{{- /*
davit setup renders these templates too, with only the functions in
internal/chart/render.go. Values go through toJson, so that they stay data.
*/ -}}

{{- define "davit.labels" -}}
{app.kubernetes.io/name: davit}
{{- end -}}

{{- define "davit.metadata" -}}
namespace: {{ toJson .Release.Namespace }}
  labels: {{ template "davit.labels" }}
{{- end -}}

{{- define "davit.selector" -}}
{app.kubernetes.io/name: davit, app.kubernetes.io/component: manager}
{{- end -}}

{{- define "davit.image" -}}
{{- if regexMatch "[:@][^/]*$" .Values.image -}}
{{ .Values.image }}
{{- else -}}
{{ .Values.image }}:{{ replace "+" "_" .Chart.AppVersion }}
{{- end -}}
{{- end -}}
