# Adds Stowage's kinds to Kubernetes' own roles view, edit and admin. Tenants may read their quotas and
# write their pod groups. Quotas stay the administrator's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
    resources: [elasticquotas, podgroups]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, update, patch, delete, deletecollection]
