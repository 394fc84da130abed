format: 1
package: importer
name: importeroperator.{version}
base: base.yaml
images:
  controller-image: CONTROLLER_IMAGE
  importer-image: IMPORTER_IMAGE
  cloner-image: CLONER_IMAGE
  apiserver-image: APISERVER_IMAGE
  uploadserver-image: UPLOAD_SERVER_IMAGE
  uploadproxy-image: UPLOAD_PROXY_IMAGE
values:
  pull-policy: PULL_POLICY
  operator-version: OPERATOR_VERSION
  verbosity: VERBOSITY
aliases:
  cdi-logo-base64: icon
  csvVersion: csv-version
  dumpCRDs: dump-crds
