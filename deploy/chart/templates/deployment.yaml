{{- $v := .Values }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: davit-manager
  {{ template "davit.metadata" . }}
spec:
  replicas: {{ int $v.replicas }}
  # The old pod serves until the new one does, which is why even one replica needs an election.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ template "davit.selector" }}
  template:
    metadata:
      labels: {{ template "davit.selector" }}
      annotations:
        # Left to choose, OKD would give a cluster-admin's pod a laxer one.
        openshift.io/required-scc: restricted-v2
        {{- if $v.files }}
        davit.dev/files: {{ toJson $v.files | sha256sum | toJson }}
        {{- end }}
        {{- range $key, $value := $v.podAnnotations }}
        {{ toJson $key }}: {{ toJson $value }}
        {{- end }}
    spec:
      serviceAccountName: davit-manager
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        image: {{ include "davit.image" . | toJson }}
        imagePullPolicy: {{ toJson $v.imagePullPolicy }}
        args:
        - --namespace={{ .Release.Namespace }}
        - --global-catalog-namespace={{ $v.globalNamespace }}
        - --in-cluster
        - --owner-binding=davit-manager
        - --leader-elect
        - --listen=:{{ int $v.apiPort }}
        - --metrics-address=:8443
        - --metrics-tls
        - --probe-address=:8081
        - --cache-dir=/var/cache/davit
        - {{ include "davit.image" . | print "--helper-image=" | toJson }}
        {{- if $v.defaults.groups }}
        - --default-operators-namespace={{ $v.defaults.operatorsNamespace }}
        {{- end }}
        {{- if $v.defaults.catalog }}
        - {{ print "--default-catalog=" $v.defaults.catalogImage | toJson }}
        {{- end }}
        {{- if $v.marketplace }}
        - --marketplace
        {{- end }}
        {{- range $v.args }}
        - {{ toJson . }}
        {{- end }}
        {{- with $v.env }}
        env: {{ toJson . }}
        {{- end }}
        ports:
        - {name: api, protocol: TCP, containerPort: {{ int $v.apiPort }}}
        - {name: metrics, protocol: TCP, containerPort: 8443}
        - {name: probes, protocol: TCP, containerPort: 8081}
        startupProbe:
          httpGet: {path: /healthz, port: probes}
          periodSeconds: 1
          failureThreshold: 300
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          periodSeconds: 30
          timeoutSeconds: 5
          failureThreshold: 3
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 5
          timeoutSeconds: 5
        {{- with $v.resources }}
        resources: {{ toJson . }}
        {{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: cache, mountPath: /var/cache/davit}
        - {name: tmp, mountPath: /tmp}
        {{- if $v.files }}
        - {name: files, mountPath: /etc/davit/files, readOnly: true}
        {{- end }}
        {{- range $i, $name := $v.secrets }}
        - {name: secret-{{ $i }}, mountPath: {{ print "/etc/davit/secrets/" $name | toJson }}, readOnly: true}
        {{- end }}
        {{- range $v.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
      volumes:
      - {name: cache, emptyDir: {}}
      - {name: tmp, emptyDir: {}}
      {{- if $v.files }}
      - {name: files, configMap: {name: davit-files}}
      {{- end }}
      {{- range $i, $name := $v.secrets }}
      - {name: secret-{{ $i }}, secret: {secretName: {{ toJson $name }}}}
      {{- end }}
      {{- range $v.volumes }}
      - {{ toJson . }}
      {{- end }}
      {{- with $v.imagePullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - {name: {{ toJson . }}}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{ template "davit.selector" }}
      {{- with $v.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with $v.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with $v.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with $v.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
