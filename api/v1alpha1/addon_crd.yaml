apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addons.davit.dev
  annotations:
    # Raise this with each change. A manager replaces only a CRD whose number is lower.
    davit.dev/schema: "1"
spec:
  group: davit.dev
  scope: Cluster
  names: {kind: Addon, listKind: AddonList, plural: addons, singular: addon}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: State, type: string, jsonPath: .status.state}
    - {name: Requested, type: integer, jsonPath: .status.requestedRevision}
    - {name: Completed, type: integer, jsonPath: .status.completedRevision}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: >-
          Addon is a set of plain manifests that davit checks, applies and keeps applied.
          Whoever may write an Addon can act as cluster-admin.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 63} # It becomes a label's value.
          spec:
            description: What the add-on asks for.
            type: object
            x-kubernetes-validations:
            - rule: has(self.digest) || has(self.source)
              message: give a digest, a source, or both
            properties:
              digest:
                description: >-
                  Pins the manifests, so that changing the source changes nothing by itself. Only an image
                  that is named by its own digest needs none. If it is missing or wrong, the status gives the source's.
                type: string
                pattern: ^sha256:[0-9a-f]{64}$
              source: &source
                description: Where to get the manifests if the cluster does not have them yet. `davit addon apply` uploads those of a directory, and leaves this out.
                type: object
                minProperties: 1
                maxProperties: 1
                properties:
                  configMap:
                    description: A ConfigMap, each of whose keys is a YAML or JSON file.
                    type: object
                    required: [namespace, name]
                    properties: &namespacedName
                      namespace: &namespace
                        description: The name of a namespace.
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      name: &name
                        description: The name of an object.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  image:
                    description: An image with a directory of YAML or JSON files.
                    type: object
                    required: [reference]
                    properties:
                      reference:
                        description: REGISTRY/REPOSITORY:TAG or REGISTRY/REPOSITORY@sha256:DIGEST.
                        type: string
                        minLength: 1
                        maxLength: 1024
                      path:
                        description: The directory in the image. The default is /manifests.
                        type: string
                        maxLength: 1024
                      pullSecret:
                        <<: *name
                        description: A pull secret in the manager's namespace.
              namespace:
                <<: *namespace
                description: The namespace of the objects that need one and name none. The default is "default".
              dependsOn:
                description: The Addons that must be ready before a new revision of this one is written.
                type: array
                maxItems: 64
                x-kubernetes-list-type: set
                items: *name
              serviceAccount:
                description: The account whose rights bound each write and deletion. Without it, the manager uses its own.
                type: object
                required: [namespace, name]
                properties: *namespacedName
              prune:
                description: >-
                  Which objects are deleted once they have left the set, or the Addon is deleted.
                  Safe keeps CRDs, namespaces, volumes and their claims, and create-only objects.
                type: string
                enum: [Safe, All, None]
                default: Safe
              paused:
                description: Stops every write to the add-on's objects, and their removal too.
                type: boolean
          status:
            description: What the manager has made of the add-on.
            type: object
            default: {observedGeneration: -1} # So that kstatus does not take a new Addon for ready.
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
                format: int64
              state:
                description: Waiting, Blocked, Progressing, Failed, Ready, Paused or Removing.
                type: string
              requestedRevision:
                description: The revision that the spec asks for. It is absent while its manifests cannot be read.
                type: integer
                format: int64
              appliedRevision:
                description: The last revision that passed the checks. It is the one that is kept applied.
                type: integer
                format: int64
              completedRevision:
                description: The last revision whose objects were all healthy.
                type: integer
                format: int64
              conditions:
                description: Ready, and while they hold, Reconciling and Stalled.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string, description: What the condition is about.}
                    status: {type: string, enum: ["True", "False", Unknown], description: Whether it holds.}
                    reason: {type: string, description: The code of a finding or else the state.}
                    message: {type: string, maxLength: 32768, description: The cause and the next step.}
                    observedGeneration: {type: integer, format: int64, description: The generation that it describes.}
                    lastTransitionTime: {type: string, format: date-time, description: When its status last changed.}
              objects:
                description: The objects of the applied revision, and then those that have left it and still exist.
                type: array
                items: &object
                  type: object
                  required: [apiVersion, kind, name, state]
                  properties:
                    apiVersion: {type: string, description: The object's API group and version.}
                    kind: {type: string, description: Its kind.}
                    namespace: {type: string, description: Its namespace if it has one.}
                    name: {type: string, description: Its name.}
                    state: {type: string, description: "Waiting, Progressing, Ready, Failed, Skipped, Refused, Pruning or Kept."}
                    reason: {type: string, description: The code of a finding.}
                    message: {type: string, description: Why it is in that state.}
                    shared: {type: boolean, description: It is someone else's and already as its manifest wants.}
                    prune: {type: string, description: "Whether it is deleted once it has left the set: always, never or if-asked."}
                    fields: {type: string, description: A hash of which fields davit owned after its last write.}
                    ran: {type: string, description: The hash of the manifest whose Job has completed.}
              refused:
                description: The objects at fault in a requested revision that is refused.
                type: array
                items: *object
              history:
                description: The last revisions, oldest first. Their manifests are kept in the manager's namespace.
                type: array
                items:
                  type: object
                  required: [number, digest, time]
                  properties:
                    number: {type: integer, format: int64, description: It counts from 1.}
                    digest: {type: string, description: That of its manifests.}
                    source: *source
                    namespace: {type: string, description: The spec's namespace.}
                    time: {type: string, format: date-time, description: When it was first asked for.}
                    completed: {type: boolean, description: All its objects have been healthy.}
