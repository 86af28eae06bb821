apiVersion: v1
kind: Pod
metadata:
  name: finetune
  namespace: research
  annotations: {nvidia.com/numa-bind: "true"}
spec:
  tolerations: [{key: pool, value: training}]
  nodeSelector: {pool: training}
  containers:
    - name: trainer
      image: example.com/trainer
      resources:
        limits: {cpu: 24, memory: 200Gi, nvidia.com/gpu: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: evaluate
  namespace: research
  annotations: {nvidia.com/use-gputype: A100, stowage.dev/runs-for: 20m}
spec:
  tolerations: [{key: pool, value: training}]
  containers:
    - name: harness
      image: example.com/evaluate
      resources:
        limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2, nvidia.com/gpumem-percentage: 75}
---
# Waits until the evaluation has ended.
apiVersion: v1
kind: Pod
metadata:
  name: distil
  namespace: research
  annotations: {stowage.dev/arrives-after: 5m}
spec:
  tolerations: [{key: pool, value: training}]
  containers:
    - name: trainer
      image: example.com/trainer
      resources:
        limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1, nvidia.com/gpumem: 40Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: render, namespace: research}
spec:
  nodeSelector: {pool: rendering}
  containers:
    - name: render
      image: example.com/render
      resources:
        limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
---
# There is memory enough over all the cards, but not on any one of them.
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: research}
spec:
  containers:
    - name: jupyter
      image: example.com/notebook
      resources:
        limits: {cpu: 2, memory: 16Gi, nvidia.com/gpu: 1, nvidia.com/gpumem: 20000}
