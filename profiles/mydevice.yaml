# The example device of HAMi's guide for new vendors.
name: mydevice
word: MYDEVICE
resources:
  count: myvendor.com/device
  memory: myvendor.com/devmem
  cores: myvendor.com/devcores
defaults: {cores: 100}
inventory: {annotation: hami.io/node-mydevice-register}
handshake: hami.io/node-handshake-mydevice
lock: {key: hami.io/mutex.lock}
filters:
  models: myvendor.com/use-devicetype
  notModels: myvendor.com/nouse-devicetype
  ids: myvendor.com/use-uuid
  notIds: myvendor.com/nouse-uuid
record:
  allocated: hami.io/mydevice-devices-allocated
  toAllocate: hami.io/mydevice-devices-to-allocate
