# Pods that start together or not at all. See docs/gangs.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, compatible with the upstream definition
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Minimum, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                minMember: {type: integer, format: int32, description: How many pods must start together.}
                minResources:
                  description: Accepted, and not read by Stowage.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                scheduleTimeoutSeconds: {type: integer, format: int32}
            status:
              type: object
              properties:
                phase: {type: string}
                occupiedBy: {type: string}
                running: {type: integer, format: int32}
                succeeded: {type: integer, format: int32}
                failed: {type: integer, format: int32}
                scheduleStartTime: {type: string, format: date-time}
