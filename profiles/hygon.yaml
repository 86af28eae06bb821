# Hygon DCUs.
name: hygon
word: DCU
resources:
  count: hygon.com/dcunum
  memory: hygon.com/dcumem
  cores: hygon.com/dcucores
defaults: {cores: 100}
inventory: {annotation: hami.io/node-dcu-register}
handshake: hami.io/node-handshake-dcu
lock: {key: hami.io/mutex.lock}
filters:
  models: hygon.com/use-dcutype
  notModels: hygon.com/nouse-dcutype
  ids: hygon.com/use-gpuuuid
  notIds: hygon.com/nouse-gpuuuid
record:
  allocated: hami.io/dcu-devices-allocated
  toAllocate: hami.io/dcu-devices-to-allocate
