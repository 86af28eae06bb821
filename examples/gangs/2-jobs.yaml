# Needs four cards in one rack, so it takes rack a.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: pretrain
  annotations: {stowage.dev/gather-required: example.com/rack}
spec: {minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: default}
spec:
  parallelism: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: pretrain}
      annotations: {stowage.dev/runs-for: 4m}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/pretrain
          resources: {limits: {nvidia.com/gpu: 2}}
---
# Two of its three members would fit at once. It holds nothing until all three do.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: sweep
spec: {minMember: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: default}
spec:
  parallelism: 3
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: sweep}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/sweep
          resources: {limits: {nvidia.com/gpu: 1}}
---
# Can never fit, and says so.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: huge
spec: {minMember: 7}
---
apiVersion: batch/v1
kind: Job
metadata: {name: huge, namespace: default}
spec:
  parallelism: 7
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: huge}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/huge
          resources: {limits: {nvidia.com/gpu: 1}}
