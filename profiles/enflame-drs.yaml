# Enflame GCUs cut by DRS. A pod asks for slices of one card, or for memory and cores.
name: enflame-drs
word: Enflame
resources:
  count: enflame.com/drs-gcu
  memory: enflame.com/gcu-memory
  cores: enflame.com/gcu-core
units: {countInSlots: true}
defaults: {noMemory: true}
inventory:
  annotation: enflame.com/gcu-drs-capacity
  format: partitionTable
  idStem: enflame-drs
filters:
  ids: enflame.com/use-gpuuuid
  notIds: enflame.com/nouse-gpuuuid
rules:
  partitions: {coverCores: true, smallFiguresAreGib: true}
  # The annotations below name one card for the whole pod.
  same-device: {}
record:
  allocated: hami.io/enflame-vgpu-devices-allocated
  servedFlags: enflame.com/gcu-assigned
  extra:
    enflame.com/gcu-assigned-time: "{nanoseconds}"
    enflame.com/gcu-assigned-id: "{index}"
    enflame.com/gcu-assigned-index: "{index}"
    enflame.com/gcu-assigned-minor: "{detail.minor}"
    enflame.com/gcu-request-size: "{slots}"
    assigned-containers: "{partitionsJson}"
admission: {positive: [count, memory, cores]}
retired:
  enflame.com/vgcu: vGCU was replaced by DRS in HAMi v2.10; ask for enflame.com/drs-gcu
  enflame.com/vgcu-percentage: vGCU was replaced by DRS in HAMi v2.10; ask for enflame.com/drs-gcu
config:
  section: enflame
  keys:
    resources.count: [resourceNameDRSGCU, resourceNameVGCU]
    resources.memory: resourceNameGCUMemory
    resources.cores: resourceNameGCUCore
