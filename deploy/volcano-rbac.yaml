# What `stowage scheduler --scheduler-name volcano` needs beside rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-volcano
rules:
  # A queue's usage, and an annotation with what is wrong with it.
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues, queues/status]
    verbs: [patch]
  # Workloads can state the minimum of their gang.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-volcano
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stowage-volcano}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: kube-system}
