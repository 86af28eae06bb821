# A team's guarantee and cap. See docs/quota.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.sigs.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, compatible with the upstream definition
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: ElasticQuota, plural: elasticquotas, singular: elasticquota, shortNames: [eq, eqs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Max, type: string, jsonPath: .spec.max}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                min:
                  description: What is guaranteed.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                max:
                  description: What is never exceeded.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
            status:
              type: object
              properties:
                used:
                  description: What placed pods hold.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
