# Cambricon MLUs in dynamic sMLU mode. The plugin serves one container and one card of a pod.
name: cambricon
word: MLU
resources:
  count: cambricon.com/vmlu
  memory: cambricon.com/mlu.smlu.vmemory
  cores: cambricon.com/mlu.smlu.vcore
units: {memory: 256}
defaults: {cores: 100}
inventory:
  capacity: {by: cores, slots: 100}
  idStem: cambricon-mlu
lock: {key: cambricon.com/dsmlu.lock, namesPod: false, expires: 2m}
filters:
  ids: cambricon.com/use-gpuuuid
  notIds: cambricon.com/nouse-gpuuuid
record:
  allocated: hami.io/cambricon-mlu-devices-allocated
  toAllocate: hami.io/cambricon-mlu-devices-to-allocate
  # Older plugins read the second spelling.
  servedFlags: [CAMBRICON_DSMLU_ASSIGNED, CAMBRICON_DSMLU_ASSIGHED]
  extra:
    CAMBRICON_DSMLU_PROFILE: "{index}_{cores}_{memoryUnits}"
admission: {oneCardPerPod: true}
