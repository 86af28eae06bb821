# Four cards. Each team is guaranteed two, and may borrow the rest.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    hami.io/node-nvidia-register: >-
      GPU-0,10,16000,100,NVIDIA T4,0,true:
      GPU-1,10,16000,100,NVIDIA T4,0,true:
      GPU-2,10,16000,100,NVIDIA T4,0,true:
      GPU-3,10,16000,100,NVIDIA T4,0,true:
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 40}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: vision, namespace: vision}
spec:
  min: {nvidia.com/gpu: 2}
  max: {nvidia.com/gpu: 4}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: speech, namespace: speech}
spec:
  min: {nvidia.com/gpu: 2}
  max: {nvidia.com/gpu: 4}
---
# Takes all four while the other team is idle.
apiVersion: apps/v1
kind: Deployment
metadata: {name: detect, namespace: vision}
spec:
  replicas: 4
  selector: {matchLabels: {app: detect}}
  template:
    metadata:
      labels: {app: detect}
    spec:
      containers:
        - name: main
          image: example.com/detect
          resources: {limits: {nvidia.com/gpu: 1}}
---
# Takes back its two cards, and no more.
apiVersion: apps/v1
kind: Deployment
metadata: {name: transcribe, namespace: speech}
spec:
  replicas: 3
  selector: {matchLabels: {app: transcribe}}
  template:
    metadata:
      labels: {app: transcribe}
      annotations: {stowage.dev/arrives-after: 10m}
    spec:
      containers:
        - name: main
          image: example.com/transcribe
          resources: {limits: {nvidia.com/gpu: 1}}
