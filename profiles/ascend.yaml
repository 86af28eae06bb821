# Huawei Ascend NPUs, a variant for each chip. Memory comes in the chip's templates.
name: ascend
resources:
  count: huawei.com/{word}
  memory: huawei.com/{word}-memory
  cores: huawei.com/{word}-core
sizes:
  softMode: {name: hami-core, podAnnotation: huawei.com/vnpu-mode, nodeAnnotation: hami-vnpu-core}
inventory:
  annotation: hami.io/node-register-{word}
  fixedCores: true
handshake: hami.io/node-handshake-{word}
lock: {key: hami.io/mutex.lock}
filters:
  ids: hami.io/use-{word}-uuid
  notIds: hami.io/no-use-{word}-uuid
rules:
  group-affinity: {detail: NetworkID, bonus: 10}
record:
  allocated: hami.io/{word}-devices-allocated
  toAllocate: hami.io/{word}-devices-to-allocate
  extra:
    huawei.com/{word}: "{templatesJson}"
    predicate-time: "{seconds}"
admission:
  severalCards: refuseParts
  envWithoutDevice: {ASCEND_VISIBLE_DEVICES: ""}
  overwriteEnv: false
config:
  section: vnpus
  list: configs
  keys:
    word: commonWord
    resources.count: resourceName
    resources.memory: resourceMemoryName
    resources.cores: resourceCoreName
    units.memoryFactor: memoryFactor
    sizes.templates: templates
    sizes.whole: memoryAllocatable
    sizes.most: memoryCapacity
    sizes.softMode.byDefault: hamiVnpuCore
    admission.pairs: superPod
    admission.runtimeClass: runtimeClassName
    admission.overwriteEnv: overwriteEnv
variants:
  - word: Ascend910A
    sizes:
      whole: 32768
      most: 32768
      templates:
        - {name: vir02, memory: 2184}
        - {name: vir04, memory: 4369}
        - {name: vir08, memory: 8738}
        - {name: vir16, memory: 17476}
  - word: Ascend910B2
    sizes:
      whole: 65536
      most: 65536
      templates:
        - {name: vir03_1c_8g, memory: 8192}
        - {name: vir06_1c_16g, memory: 16384}
        - {name: vir12_3c_32g, memory: 32768}
  - word: Ascend910B3
    sizes:
      whole: 65536
      most: 65536
      templates:
        - {name: vir05_1c_16g, memory: 16384}
        - {name: vir10_3c_32g, memory: 32768}
  - word: Ascend910B4-1
    sizes:
      whole: 65536
      most: 65536
      templates:
        - {name: vir05_1c_16g, memory: 16384}
        - {name: vir10_3c_32g, memory: 32768}
  - word: Ascend910B4
    sizes:
      whole: 32768
      most: 32768
      templates:
        - {name: vir05_1c_8g, memory: 8192}
        - {name: vir10_3c_16g, memory: 16384}
  - word: Ascend310P
    sizes:
      whole: 21527
      most: 24576
      templates:
        - {name: vir01, memory: 3072}
        - {name: vir02, memory: 6144}
        - {name: vir04, memory: 12288}
  - word: Ascend910C
    sizes:
      whole: 65536
      most: 65536
      templates:
        - {name: vir05_1c_16g, memory: 16384}
        - {name: vir10_3c_32g, memory: 32768}
    rules:
      modules: {size: 2}
    admission: {pairs: true}
