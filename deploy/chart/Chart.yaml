apiVersion: v2
name: davit
description: Installs and upgrades Kubernetes operators, in place of OLM v0
home: https://github.com/davit/davit
type: application
version: 0.1.0
# The tag of an image that names none. `make chart` sets it.
appVersion: dev
