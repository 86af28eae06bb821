# NVIDIA GPUs, shared through Stowage's agent or HAMi's device plugin.
name: nvidia
word: NVIDIA
resources:
  count: nvidia.com/gpu
  memory: nvidia.com/gpumem
  memoryPercent: nvidia.com/gpumem-percentage
  cores: nvidia.com/gpucores
  priority: nvidia.com/priority
  koordinator: true
  volcanoAndKai: true
draDrivers: [gpu.nvidia.com, hami-core-gpu.project-hami.io]
defaults:
  count: 1
  cores: 0
  wholeCardIsExclusive: true
inventory:
  annotation: hami.io/node-nvidia-register
  cordon: hami.io/device-cordon
  modes: [hami-core, mps, mig]
  closedWhenNoneAllocatable: true
handshake: hami.io/node-handshake
lock: {key: hami.io/mutex.lock}
filters:
  models: nvidia.com/use-gputype
  notModels: nvidia.com/nouse-gputype
  ids: [nvidia.com/use-gpuuuid, volcano.sh/vgpu-use-gpuuuid]
  notIds: [nvidia.com/nouse-gpuuuid, volcano.sh/vgpu-nouse-gpuuuid]
  modes: [nvidia.com/vgpu-mode, volcano.sh/vgpu-mode]
  sameNuma: nvidia.com/numa-bind
rules:
  partitions: {mode: mig}
  pair-score: {annotation: hami.io/node-nvidia-score}
record:
  allocated: hami.io/vgpu-devices-allocated
  toAllocate: hami.io/vgpu-devices-to-allocate
  placements: hami.io/vgpu-mig-allocations
admission:
  priorityEnv: CUDA_TASK_PRIORITY
  corePolicyEnv: GPU_CORE_UTILIZATION_POLICY
  envWithoutDevice: {NVIDIA_VISIBLE_DEVICES: none}
  overwriteEnv: false
  imagesSetEnv: true
  limitEnv: [CUDA_DEVICE_MEMORY_LIMIT, CUDA_DEVICE_MEMORY_SHARED_CACHE, CUDA_DEVICE_SM_LIMIT, CUDA_DISABLE_CONTROL]
agent:
  nvml: true
  # The NVIDIA container toolkit reads one or the other, as it is configured.
  env: {NVIDIA_VISIBLE_DEVICES: "{id}"}
  mounts:
    - {hostPath: /dev/null, containerPath: "/var/run/nvidia-container-devices/{id}"}
