# Only spine s2 has four nodes. Ranks 0 and 1 share one of its leaves, and ranks 2 and 3 the other.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
  annotations:
    stowage.dev/gather-required: spine
    stowage.dev/gather-preferred: leaf
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/train
          resources: {limits: {nvidia.com/gpu: 8}}
