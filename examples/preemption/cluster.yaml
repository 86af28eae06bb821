apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    hami.io/node-nvidia-register: >-
      GPU-0,10,16000,100,NVIDIA T4,0,true:
      GPU-1,10,16000,100,NVIDIA T4,0,true:
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 20}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: production}
value: 1000
---
apiVersion: v1
kind: Pod
metadata:
  name: search
  annotations: {hami.io/vgpu-devices-allocated: "GPU-0,NVIDIA,10000,0:;"}
spec:
  nodeName: gpu-1
  priorityClassName: production
  containers:
    - name: main
      image: example.com/search
      resources: {limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 10000}}
---
apiVersion: v1
kind: Pod
metadata:
  name: scratch-a
  annotations: {hami.io/vgpu-devices-allocated: "GPU-0,NVIDIA,6000,0:;"}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: example.com/scratch-a
      resources: {limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 6000}}
---
apiVersion: v1
kind: Pod
metadata:
  name: scratch-b
  annotations: {hami.io/vgpu-devices-allocated: "GPU-1,NVIDIA,8000,0:;"}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: example.com/scratch-b
      resources: {limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 8000}}
---
apiVersion: v1
kind: Pod
metadata:
  name: scratch-c
  annotations: {hami.io/vgpu-devices-allocated: "GPU-1,NVIDIA,8000,0:;"}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: example.com/scratch-c
      resources: {limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 8000}}
---
# Only GPU-1 can be cleared for it, so scratch-a is left alone.
apiVersion: v1
kind: Pod
metadata:
  name: ranker
spec:
  priorityClassName: production
  containers:
    - name: main
      image: example.com/ranker
      resources: {limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 12000}}
