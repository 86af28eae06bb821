apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: lowly}
value: -7
preemptionPolicy: Never
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: sandbox
overhead: {podFixed: {cpu: 250m}}
---
# A pod that sets every field which Stowage reads.
apiVersion: v1
kind: Pod
metadata:
  name: everything
  namespace: default
  labels: {app: web, empty: ""}
  annotations: {note: "grüße\n<b>"}
  finalizers: [example.com/hold]
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: owner, uid: u-1, controller: true}]
spec:
  schedulerName: stowage
  priorityClassName: lowly
  runtimeClassName: sandbox
  activeDeadlineSeconds: 600
  hostNetwork: true
  nodeSelector: {pool: a}
  schedulingGates: [{name: example.com/gate}]
  resourceClaims:
    - {name: claim, resourceClaimName: shared}
    - {name: own, resourceClaimTemplateName: one-card}
  resources: {requests: {cpu: "8"}, limits: {memory: 8Gi}}
  tolerations: [{key: pool, operator: Equal, value: a, effect: NoSchedule}]
  initContainers:
    - {name: sidecar, image: none, restartPolicy: Always}
  containers:
    - name: main
      image: none
      ports: [{containerPort: 53, hostPort: 53, protocol: UDP, hostIP: 127.0.0.1}]
      resources: {requests: {cpu: 500m}, limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: 3k}}
      securityContext: {privileged: true}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: [a, b]}]
            matchFields: [{key: metadata.name, operator: NotIn, values: [n1]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 7, preference: {matchExpressions: [{key: ssd, operator: Exists}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: zone
          labelSelector: {matchLabels: {tier: db}}
          namespaces: [blue, green]
          namespaceSelector: {}
          matchLabelKeys: [app]
          mismatchLabelKeys: [empty]
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 100, podAffinityTerm: {topologyKey: host}}
  topologySpreadConstraints:
    - maxSkew: 2
      minDomains: 3
      topologyKey: zone
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {}
      matchLabelKeys: [app]
      nodeAffinityPolicy: Ignore
      nodeTaintsPolicy: Honor
  volumes:
    - {name: scratch, emptyDir: {}}
    - {name: claim, persistentVolumeClaim: {claimName: data}}
    - {name: gce, gcePersistentDisk: {pdName: disk-1, readOnly: true}}
    - {name: aws, awsElasticBlockStore: {volumeID: vol-2, readOnly: true}}
    - {name: cinder, cinder: {volumeID: vol-3, readOnly: true}}
    - {name: portworx, portworxVolume: {volumeID: vol-4, readOnly: true}}
    - {name: azure, azureDisk: {diskName: d, diskURI: "https://disks.invalid/5", readOnly: true}}
    - name: iscsi
      iscsi: {targetPortal: "127.0.0.1:3260", iqn: "iqn.2001-04.com.example:six", lun: 0, readOnly: true}
    - {name: rbd, rbd: {monitors: [m1, m2], image: seven, pool: fast, readOnly: true}}
    - name: ephemeral
      ephemeral:
        volumeClaimTemplate:
          metadata: {labels: {kind: scratch}}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
            selector: {matchLabels: {disk: ssd}}
            storageClassName: ""
            volumeAttributesClassName: gold
            volumeMode: Block
            volumeName: pv-8
status:
  phase: Running
  startTime: "2026-01-02T03:04:05Z"
  nominatedNodeName: n2
  resourceClaimStatuses: [{name: own, resourceClaimName: everything-own}]
  extendedResourceClaimStatus:
    resourceClaimName: everything-extended
    requestMappings: [{containerName: main, resourceName: nvidia.com/gpu, requestName: first}]
  conditions: [{type: PodResizePending, status: "True", reason: Deferred, message: later}]
  initContainerStatuses:
    - {name: sidecar, state: {terminated: {exitCode: 3}}}
  containerStatuses:
    - name: main
      containerID: containerd://abc
      allocatedResources: {cpu: 400m}
      resources: {requests: {cpu: 300m}}
