# Entire Kunlunxin XPUs.
name: kunlun-xpu
word: kunlun
resources: {count: kunlunxin.com/xpu}
defaults: {cores: 100}
inventory:
  capacity: {by: count, slots: 100, memory: 98304, numaNodes: 2}
  idStem: kunlun
filters:
  ids: [baidu.com/use-gpuuuid, hami.io/use-xpu-uuid]
  notIds: [baidu.com/nouse-gpuuuid, hami.io/no-use-xpu-uuid]
rules:
  wings: {}
record:
  allocated: hami.io/kunlun-allocated
  extra:
    BAIDU_COM_DEVICE_IDX: "{lastIndexes}"
config:
  section: kunlun
  keys: {resources.count: resourceCountName}
