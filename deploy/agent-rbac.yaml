# What `stowage agent` may do, run as the service account `stowage-agent` in `kube-system`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stowage-agent
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-agent
rules:
  # Its own node and the pods there. It never writes to a pod.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # The list of cards, and their totals for autoscalers.
  - apiGroups: [""]
    resources: [nodes, nodes/status]
    verbs: [patch]
  # Its node's CPUs and NUMA nodes.
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stowage-agent}
subjects:
  - {kind: ServiceAccount, name: stowage-agent, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage-agent-lease
  namespace: kube-system
rules:
  # Kubernetes cannot restrict this to the agents' own Leases, whose names follow the nodes'.
  # policies.yaml does.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stowage-agent-lease
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stowage-agent-lease}
subjects:
  - {kind: ServiceAccount, name: stowage-agent, namespace: kube-system}
