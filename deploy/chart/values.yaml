# `davit setup --values FILE` takes these too. docs/setup.md explains them.

# Without a tag or a digest, the tag is davit's version.
image: localhost/davit-manager
imagePullPolicy: IfNotPresent
# Names of Secrets with which the nodes pull that image.
imagePullSecrets: []

# All replicas serve, and the leader writes.
replicas: 1

# Helm needs the namespace beforehand, so this is for `helm template`.
createNamespace: false
# Every namespace sees the catalogs of this one. On OKD: openshift-marketplace.
globalNamespace: olm

# What an OLM install comes with. The manager creates each once, so no
# uninstall or prune removes them, and what you delete stays deleted.
defaults:
  groups: true
  operatorsNamespace: operators
  catalog: true
  catalogImage: quay.io/operatorhubio/catalog:latest

# Serve OperatorSources and CatalogSourceConfigs, which read app registries.
marketplace: false

# The API server must reach the pods on this port. Firewalls often allow the kubelet's.
apiPort: 10250

# These need the Prometheus Operator.
monitoring:
  enabled: false
  # For the ServiceMonitor and the PrometheusRule, if your Prometheus selects by label.
  labels: {}
  # Where the alerts' links lead.
  docsURL: https://github.com/davit/davit/blob/main/docs

# More flags for davit-manager.
args: []
# As in a container. HTTPS_PROXY and NO_PROXY go here.
env: []
# Text by file name. Each appears as /etc/davit/files/NAME.
files: {}
# Names of Secrets. Each appears as /etc/davit/secrets/NAME/.
secrets: []
volumes: []
volumeMounts: []

resources:
  requests: {cpu: 10m, memory: 128Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
