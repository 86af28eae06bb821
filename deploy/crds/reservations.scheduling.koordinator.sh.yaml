# Capacity that is set aside on one node for pods that are yet to come. See docs/reservations.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: Reservation, plural: reservations, singular: reservation}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Node, type: string, jsonPath: .status.nodeName}
        - {name: TTL, type: string, jsonPath: .spec.ttl}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [template, owners]
              x-kubernetes-preserve-unknown-fields: true
              properties:
                template:
                  description: A pod of the size that is set aside.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                owners:
                  description: The pods that may use it.
                  type: array
                  minItems: 1
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                ttl:
                  description: How long after its creation it expires. 0s is never.
                  type: string
                  default: 24h
                expires: {type: string, format: date-time}
                allocateOnce:
                  description: The first owner uses it up.
                  type: boolean
                  default: true
                allocatePolicy: {type: string, enum: [Aligned, Restricted]}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
