# NVIDIA GPUs, shared through HAMi's device plugin.
name: nvidia
word: NVIDIA
resources:
  count: nvidia.com/gpu
  memory: nvidia.com/gpumem
  memoryPercent: nvidia.com/gpumem-percentage
  cores: nvidia.com/gpucores
  priority: nvidia.com/priority
defaults:
  count: 1
  cores: 0
  wholeCardIsExclusive: true
inventory:
  annotation: hami.io/node-nvidia-register
  cordon: hami.io/device-cordon
  modes: [hami-core, mps]
  closedWhenNoneAllocatable: true
handshake: hami.io/node-handshake
lock: {key: hami.io/mutex.lock}
filters:
  models: nvidia.com/use-gputype
  notModels: nvidia.com/nouse-gputype
  ids: nvidia.com/use-gpuuuid
  notIds: nvidia.com/nouse-gpuuuid
  modes: nvidia.com/vgpu-mode
  sameNuma: nvidia.com/numa-bind
record:
  allocated: hami.io/vgpu-devices-allocated
  toAllocate: hami.io/vgpu-devices-to-allocate
admission:
  priorityEnv: CUDA_TASK_PRIORITY
