# AMD GPUs. Cards register their compute units, and pods ask for a percentage of them.
name: amd
word: AMD
resources:
  count: amd.com/gpu
  memory: amd.com/gpumem
  cores: amd.com/gpucores
draDrivers: [gpu.amd.com]
units: {coresInPercent: true}
defaults: {count: 1, cores: 100}
inventory:
  annotation: hami.io/node-amd-register
  closedWhenNoneAllocatable: true
lock: {key: hami.io/mutex.lock}
filters:
  models: amd.com/use-gputype
  notModels: amd.com/nouse-gputype
  ids: amd.com/use-gpu-uuid
  notIds: amd.com/nouse-gpu-uuid
skipChecks: [exclusive]
record:
  allocated: hami.io/amd-devices-allocated
  toAllocate: hami.io/amd-devices-to-allocate
  namesModel: true
admission: {positive: [cores]}
