# Kunlunxin XPUs in quarters, in halves or entire.
name: kunlun-vxpu
word: XPU
resources:
  count: kunlunxin.com/vxpu
  memory: kunlunxin.com/vxpu-memory
sizes:
  templates: [{memory: 24576}, {memory: 49152}]
  whole: 98304
  coresFollowMemory: true
inventory: {annotation: hami.io/node-register-xpu}
handshake: hami.io/node-handshake-xpu
lock: {key: hami.io/mutex.lock}
filters:
  ids: [baidu.com/use-gpuuuid, hami.io/use-xpu-uuid]
  notIds: [baidu.com/nouse-gpuuuid, hami.io/no-use-xpu-uuid]
skipChecks: [cores, exclusive]
rules:
  uniform-slices: {}
  wings: {}
record:
  allocated: hami.io/xpu-devices-allocated
  toAllocate: hami.io/xpu-devices-to-allocate
config:
  section: kunlun
  keys:
    resources.count: resourceVCountName
    resources.memory: resourceVMemoryName
