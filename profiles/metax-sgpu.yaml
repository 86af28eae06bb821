# Shared MetaX GPUs. A bare memory figure is in GiB.
name: metax-sgpu
word: Metax-SGPU
resources:
  count: metax-tech.com/sgpu
  memory: metax-tech.com/vmemory
  cores: metax-tech.com/vcore
units: {memory: 1024}
defaults: {cores: 100}
inventory:
  annotation: metax-tech.com/node-gpu-devices
  fields:
    id: uuid
    type: model
    count: totalDevCount
    devcore: totalCompute
    devmem: totalVRam
    health: healthy
  details: [qosPolicy, linkZone]
lock: {key: hami.io/mutex.lock}
filters:
  ids: metax-tech.com/use-gpuuuid
  notIds: metax-tech.com/nouse-gpuuuid
# tenant-classes makes this check, and spares online pods.
skipChecks: [exclusive]
rules:
  tenant-classes:
    classAnnotation: metax-tech.com/sgpu-app-class
    policyAnnotation: metax-tech.com/sgpu-qos-policy
    policies: [best-effort, fixed-share, burst-share]
    policyDetail: qosPolicy
  tightest-group:
    detail: linkZone
    scoredAnnotation: metax-tech.com/sgpu-topology-aware
record:
  allocated: hami.io/metax-sgpu-devices-allocated
  toAllocate: hami.io/metax-sgpu-devices-to-allocate
  extra:
    metax-tech.com/gpu-devices-allocated: "{sharesJson}"
    metax-tech.com/predicate-time: "{nanoseconds}"
config:
  section: metax
  keys:
    resources.count: resourceVCountName
    resources.memory: resourceVMemoryName
    resources.cores: resourceVCoreName
    rules.tightest-group.scored: sgpuTopologyAware
