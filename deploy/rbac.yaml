# What `stowage scheduler` may do, run as the service account `stowage` in `kube-system` with the
# default scheduler name. Another name or namespace changes the Leases below.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stowage
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-scheduler
rules:
  # What placement depends on.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  # Without this, only pods that need exclusive CPUs or NUMA alignment wait.
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]

  # Binding, and reading a pod after a conflict or before breaking its lock.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # Conditions, nominations, fences and HAMi's marks. A pod's spec stays out of reach.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Preemption and reclaim.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Device plugins' locks and handshakes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # Claims that wait for their first consumer.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

  # Gangs and quotas. These are needed even where the CRDs are not installed: a refusal does not
  # tell whether there are quotas to honour. Only scheduling.x-k8s.io has status subresources.
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
    resources: [elasticquotas]
    verbs: [list, watch, patch]
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch, patch]
  - apiGroups: [scheduling.k8s.io, scheduling.run.ai, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.run.ai, scheduling.volcano.sh]
    resources: [queues]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [elasticquotas/status, podgroups/status]
    verbs: [patch]

  # Dynamic resource allocation. The first rule is needed even where the API is not served. Claims
  # are created and deleted only in place of a pod's extended resources.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch]

  # The levels of the network.
  - apiGroups: [kai.scheduler, kueue.x-k8s.io]
    resources: [topologies]
    verbs: [list, watch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [clusternetworktopologies, reservations]
    verbs: [list, watch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations/status]
    verbs: [patch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stowage-scheduler}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage-lease
  namespace: kube-system
rules:
  # Kubernetes cannot restrict `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [stowage]
    verbs: [get, update]
  # The teams' GPU time.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [stowage-usage]
    verbs: [get, patch]
  # The node agents' Leases.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stowage-lease
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stowage-lease}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: kube-system}
