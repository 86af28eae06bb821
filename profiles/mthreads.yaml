# Moore Threads GPUs. Cores are sixteenths of a card.
name: mthreads
word: Mthreads
resources:
  count: mthreads.com/vgpu
  memory: mthreads.com/sgpu-memory
  cores: mthreads.com/sgpu-core
units: {memory: 512, wholeCores: 16, totals: [memory, cores]}
sizes:
  templates:
    - memory: 1024
    - memory: 2048
    - memory: 4096
    - memory: 8192
    - memory: 16384
    - memory: 32768
  whole: 49152
  exact: true
inventory:
  capacity: {by: cores, slots: 100}
  idStem: mthreads
filters:
  ids: mthreads.ai/use-gpuuuid
  notIds: mthreads.ai/nouse-gpuuuid
rules:
  same-device: {}
record:
  allocated: hami.io/mthreads-vgpu-devices-allocated
  extra:
    mthreads.com/gpu-index: "{lastIndexes}"
    mthreads.com/predicate-node: "{node}"
    mthreads.com/predicate-time: "{nanoseconds}"
admission:
  positive: [count]
  severalCards: entire
  countAnnotation: mthreads.com/request-gpu-num
