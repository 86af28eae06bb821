# Five nodes, as `kubectl get nodes -o yaml` would show them, cut down to what scheduling reads.
apiVersion: v1
kind: Node
metadata:
  name: train-1
  labels: {pool: training}
  annotations:
    hami.io/node-nvidia-register: |
      [{"id":"GPU-a0","index":0,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
       {"id":"GPU-a1","index":1,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
       {"id":"GPU-a2","index":2,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":true},
       {"id":"GPU-a3","index":3,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":true}]
spec:
  taints: [{key: pool, value: training, effect: NoSchedule}]
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 40}
---
apiVersion: v1
kind: Node
metadata:
  name: serve-1
  labels: {pool: serving}
  annotations:
    hami.io/node-nvidia-register: "GPU-b0,10,23028,100,NVIDIA A10,0,true,0,hami-core:GPU-b1,10,23028,100,NVIDIA A10,0,true,1,hami-core:"
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 20}
---
apiVersion: v1
kind: Node
metadata:
  name: serve-2
  labels: {pool: serving}
  annotations:
    hami.io/node-nvidia-register: "GPU-c0,10,23028,100,NVIDIA A10,0,true,0,hami-core:GPU-c1,10,23028,100,NVIDIA A10,0,false,1,hami-core:"
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 10}
---
# NVIDIA's own device plugin: whole cards by count.
apiVersion: v1
kind: Node
metadata:
  name: render-1
  labels: {pool: rendering}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, nvidia.com/gpu: 2}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
status:
  allocatable: {cpu: 48, memory: 192Gi, pods: 110}
