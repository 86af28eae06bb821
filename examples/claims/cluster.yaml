# One node, whose DRA driver publishes two cards that claims may share.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1}
spec:
  driver: gpu.example.com
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}}
    - {name: gpu-1, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: share}
spec:
  spec:
    devices:
      requests:
        - name: card
          exactly: {deviceClassName: gpu.example.com, capacity: {requests: {memory: 30Gi}}}
---
# Four replicas fit, and the fifth is told what is left.
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat}
spec:
  replicas: 5
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: share}]
      containers:
        - {name: main, image: chat, resources: {claims: [{name: gpu}]}}
