apiVersion: v1
kind: Node
metadata:
  name: a-1
  labels: {example.com/rack: a}
  annotations:
    hami.io/node-nvidia-register: >-
      GPU-0,10,16000,100,NVIDIA T4,0,true:
      GPU-1,10,16000,100,NVIDIA T4,0,true:
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 20}
---
apiVersion: v1
kind: Node
metadata:
  name: a-2
  labels: {example.com/rack: a}
  annotations:
    hami.io/node-nvidia-register: >-
      GPU-0,10,16000,100,NVIDIA T4,0,true:
      GPU-1,10,16000,100,NVIDIA T4,0,true:
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 20}
---
apiVersion: v1
kind: Node
metadata:
  name: b-1
  labels: {example.com/rack: b}
  annotations:
    hami.io/node-nvidia-register: >-
      GPU-0,10,16000,100,NVIDIA T4,0,true:
      GPU-1,10,16000,100,NVIDIA T4,0,true:
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 20}
