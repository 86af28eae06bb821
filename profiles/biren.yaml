# Biren GPUs. Only their slots are counted.
name: biren
word: Biren
resources: {count: birentech.com/gpu}
defaults: {noMemory: true}
inventory: {annotation: hami.io/node-biren-register, fixedCores: true}
handshake: hami.io/node-handshake-biren
lock: {key: hami.io/mutex.lock}
filters:
  ids: birentech.com/use-gpuuuid
  notIds: birentech.com/nouse-gpuuuid
skipChecks: [memory, cores, exclusive]
record:
  allocated: hami.io/Biren-devices-allocated
  toAllocate: hami.io/Biren-devices-to-allocate
