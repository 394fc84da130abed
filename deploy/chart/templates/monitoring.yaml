{{- define "davit.monitoringMetadata" -}}
name: davit
  namespace: {{ toJson .Release.Namespace }}
  labels:
    app.kubernetes.io/name: davit
    {{- range $key, $value := .Values.monitoring.labels }}
    {{ toJson $key }}: {{ toJson $value }}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.enabled }}
{{- $findings := print .Values.monitoring.docsURL "/findings.md#" }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{ template "davit.monitoringMetadata" . }}
spec:
  selector:
    matchLabels: {{ template "davit.labels" }}
  endpoints:
  - port: metrics
    scheme: https
    # A series' namespace is that of the object which it describes.
    honorLabels: true
    tlsConfig:
      serverName: davit-api.{{ .Release.Namespace }}.svc
      ca:
        secret: {name: davit-api-tls, key: ca.crt}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{ template "davit.monitoringMetadata" . }}
spec:
  groups:
  # Every replica reports every object, hence max and min.
  - name: davit
    rules:
    - alert: DavitSubscriptionBlocked
      expr: max by (namespace, name, code) (davit_subscription_blocked) == 1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: {{ toJson `Subscription {{ $labels.namespace }}/{{ $labels.name }} is blocked by {{ $labels.code }}.` }}
        runbook_url: {{ print $findings `{{ $labels.code | toLower }}` | toJson }}
    - alert: DavitOperatorDown
      expr: max by (namespace, name) (davit_subscription_ready) == 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: {{ toJson `The operator of Subscription {{ $labels.namespace }}/{{ $labels.name }} does not run.` }}
        runbook_url: {{ print $findings "operatorfailed" | toJson }}
    - alert: DavitCatalogFailing
      expr: max by (namespace, name) (catalogsource_ready) == 0
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: {{ toJson `CatalogSource {{ $labels.namespace }}/{{ $labels.name }} does not load.` }}
        runbook_url: {{ print $findings "catalogunavailable" | toJson }}
    - alert: DavitCertificateNotRotated
      expr: min by (namespace, name) (davit_certificate_expiration_timestamp_seconds) - time() < 20 * 3600
      for: 15m
      labels: {severity: critical}
      annotations:
        summary: {{ toJson `The certificate in Secret {{ $labels.namespace }}/{{ $labels.name }} expires within 20 hours.` }}
        runbook_url: {{ print $findings "certificatenotwritten" | toJson }}
    - alert: DavitAPIUnreachable
      expr: max (davit_api_unreachable) == 1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The API server cannot reach davit-manager on port {{ int .Values.apiPort }}.
        runbook_url: {{ print $findings "managerapiunreachable" | toJson }}
    - alert: DavitManagerDown
      expr: absent(leader_election_master_status{name="davit-manager"} == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No davit-manager leads, so nothing is installed, upgraded or healed.
        runbook_url: {{ print $findings "managernotrunning" | toJson }}
{{- end }}
