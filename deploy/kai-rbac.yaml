# What `stowage scheduler --scheduler-name kai-scheduler` needs beside rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-kai
rules:
  # A queue's usage, and an annotation with what is wrong with it.
  - apiGroups: [scheduling.run.ai]
    resources: [queues, queues/status]
    verbs: [patch]
  # Workloads name their pods' queue, and stand for their gang.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-kai
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stowage-kai}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: kube-system}
