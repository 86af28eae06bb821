# Vastai accelerators, registered as cards or as the dies on them. Only their slots are counted.
name: vastai
word: Vastai
resources: {count: vastaitech.com/va}
defaults: {noMemory: true}
inventory: {annotation: hami.io/node-va-register, fixedCores: true}
handshake: hami.io/node-handshake-va
lock: {key: hami.io/mutex.lock}
filters:
  ids: vastaitech.com/use-gpuuuid
  notIds: vastaitech.com/nouse-gpuuuid
skipChecks: [memory, cores, exclusive]
rules:
  group-affinity: {detail: AIC, onlyWhere: {DeviceStrategy: die}, bonus: 1, idleTogether: true}
record:
  allocated: hami.io/Vastai-devices-allocated
  toAllocate: hami.io/Vastai-devices-to-allocate
