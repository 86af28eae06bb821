# Iluvatar GPUs, a variant for each chip.
name: iluvatar
resources:
  count: iluvatar.ai/{word}-vgpu
  memory: iluvatar.ai/{word}.vMem
  cores: iluvatar.ai/{word}.vCore
units: {memory: 256, totals: [cores]}
inventory:
  annotation: hami.io/node-{word}-register
handshake: hami.io/node-handshake-{word}
lock: {key: hami.io/mutex.lock}
filters:
  ids: hami.io/use-{word}-uuid
  notIds: hami.io/no-use-{word}-uuid
record:
  allocated: hami.io/{word}-devices-allocated
  toAllocate: hami.io/{word}-devices-to-allocate
admission:
  severalCards: allCores
  # So spelt by the plugin.
  containerNameEnv: SOL_CONTINER_NAME
retired:
  iluvatar.ai/vgpu: it belongs to the plugin for HAMi v2.7.0 and older; name the chip, as in iluvatar.ai/BI-V150-vgpu
config:
  section: iluvatars
  keys:
    word: commonWord
    resources.count: resourceCountName
    resources.memory: resourceMemoryName
    resources.cores: resourceCoreName
variants:
  - word: MR-V100
  - word: MR-V50
  - word: BI-V150
  - word: BI-V100
