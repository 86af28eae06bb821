# Cases by kind. The inputs are model-made, and the answers were worked out from the protocol's rules,
# not by running HAMi. Memory is in MiB and cores are in percent, unless a note says otherwise.

anchors:
  - &card {id: a, index: 0, count: 4, devmem: 20000, devcore: 100, type: NVIDIA L4, numa: 0, mode: hami-core, health: true}
  - &idle {<<: *card, used: 0, usedmem: 0, usedcores: 0}
  - &busy {<<: *card, used: 1, usedmem: 15000, usedcores: 60}
  - &slice {count: 1, memory: 5000, percent: 101, cores: 40}
  - &nvidia {backend: NVIDIA, gpu_policy: spread, pod_annotations: {}, node_annotations: {}, containers: [*slice]}

# A node's register annotation, to cards.
register_decode:
  - note: Seven fields give no index and no mode.
    input: {value: "a,4,20000,100,NVIDIA L4,0,true:b,4,20000,100,NVIDIA L4,3,false:"}
    expected: {devices: [*card, {<<: *card, id: b, numa: 3, health: false}]}
  - note: Nine fields add both.
    input: {value: "a,4,20000,100,NVIDIA L4,0,true,5,mps:"}
    expected: {devices: [{<<: *card, index: 5, mode: mps}]}
  - note: In JSON, a card that does not say that it is healthy is not.
    input: {value: '[{"id":"a","count":4,"devmem":20000,"devcore":100,"type":"NVIDIA L4","mode":"hami-core","colour":"red"}]'}
    expected: {devices: [{<<: *card, health: false}]}
  - note: One short entry spoils the annotation.
    input: {value: "a,4,20000,100,NVIDIA L4,0,true:b,4,20000:"}
    expected: {error: true}
  - note: Memory is a 32-bit number.
    input: {value: "a,4,99000000000,100,NVIDIA L4,0,true:"}
    expected: {error: true}

register_encode:
  - note: Text has nine fields.
    input: {format: legacy, devices: [*card, {<<: *card, id: b, index: 7, health: false}]}
    expected: {value: "a,4,20000,100,NVIDIA L4,0,true,0,hami-core:b,4,20000,100,NVIDIA L4,0,false,7,hami-core:"}
  - note: JSON leaves out what is zero or false.
    input: {format: json, devices: [{<<: *card, numa: 2, health: false}]}
    expected: {value: '[{"id":"a","count":4,"devmem":20000,"devcore":100,"type":"NVIDIA L4","numa":2,"mode":"hami-core"}]'}

# Cards of a vendor whose plugin publishes only the node's capacity.
capacity_inventory:
  - note: A card has 100 cores, and memory comes in units of 256 MiB.
    input: {backend: MLU, node: w, capacity: {cambricon.com/mlu.smlu.vcore: "300", cambricon.com/mlu.smlu.vmemory: "96"}}
    expected:
      devices:
        - &mlu {id: w-cambricon-mlu-0, index: 0, count: 100, devmem: 8192, devcore: 100, type: MLU, numa: 0, mode: "", health: true}
        - {<<: *mlu, id: w-cambricon-mlu-1, index: 1}
        - {<<: *mlu, id: w-cambricon-mlu-2, index: 2}

# A pod's allocation record, to one slot for each container.
pod_decode:
  - note: A container without cards keeps its slot, and the last semicolon starts one more.
    input: {value: "a,NVIDIA,64,1:b,NVIDIA,128,2:;;"}
    expected: {slots: [[&first {id: a, type: NVIDIA, memory: 64, cores: 1}, &second {id: b, type: NVIDIA, memory: 128, cores: 2}], [], []]}
  - note: The closing marks may be missing.
    input: {value: "a,NVIDIA,64,1"}
    expected: {slots: [[*first]]}
  - note: An entry needs its cores.
    input: {value: "a,NVIDIA,64:;"}
    expected: {error: true}
  - note: Memory is a bare number.
    input: {value: "a,NVIDIA,1G,1:;"}
    expected: {error: true}

pod_encode:
  - note: A colon ends each card, and a semicolon each container.
    input: {slots: [[*first], [], [*second, *first]]}
    expected: {value: "a,NVIDIA,64,1:;;b,NVIDIA,128,2:a,NVIDIA,64,1:;"}

# What a running pod is charged on a card.
usage:
  - note: The init container has the most cores, and the other two together have the most memory.
    input: {init_container_count: 1, init_finished: false, allocated: &three "GPU-a,NVIDIA,900,70:;GPU-a,NVIDIA,600,5:;GPU-a,NVIDIA,700,10:;"}
    expected: {GPU-a: {used: 2, usedmem: 1300, usedcores: 70}}
  - note: An init container that has ended is not charged.
    input: {init_container_count: 1, init_finished: true, allocated: *three}
    expected: {GPU-a: {used: 2, usedmem: 1300, usedcores: 15}}

# A container's resources, to what it asks of each card. A percent of 101 means none.
request:
  - note: A count alone asks for all of the memory.
    input: {backend: NVIDIA, config: {}, requests: {}, limits: {nvidia.com/gpu: "3"}}
    expected: {request: {count: 3, memory: 0, percent: 100, cores: 0}}
  - note: A request counts where there is no limit.
    input: {backend: NVIDIA, config: {}, requests: {nvidia.com/gpumem: "1", nvidia.com/gpucores: "15"}, limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: 7k}}
    expected: {request: {count: 1, memory: 7000, percent: 101, cores: 15}}
  - note: The config's factor scales memory.
    input: {backend: NVIDIA, config: {memoryFactor: 10}, requests: {}, limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "45"}}
    expected: {request: {count: 1, memory: 450, percent: 101, cores: 0}}
  - note: The config's defaults fill in what is missing.
    input: {backend: NVIDIA, config: {defaultMemory: 750, defaultCores: 35}, requests: {}, limits: {nvidia.com/gpu: "2"}}
    expected: {request: {count: 2, memory: 750, percent: 101, cores: 35}}
  - note: Hygon's default is the entire card.
    input: {backend: DCU, config: {}, requests: {}, limits: {hygon.com/dcunum: "4"}}
    expected: {request: {count: 4, memory: 0, percent: 100, cores: 100}}
  - note: Cambricon's memory comes in units of 256 MiB.
    input: {backend: MLU, config: {}, requests: {}, limits: {cambricon.com/vmlu: "1", cambricon.com/mlu.smlu.vmemory: "7", cambricon.com/mlu.smlu.vcore: "30"}}
    expected: {request: {count: 1, memory: 1792, percent: 0, cores: 30}}
  - note: Metax's memory comes in GiB.
    input: {backend: Metax-SGPU, config: {}, requests: {}, limits: {metax-tech.com/sgpu: "1", metax-tech.com/vmemory: "3"}}
    expected: {request: {count: 1, memory: 3072, percent: 0, cores: 100}}
  - note: Kunlun's memory is rounded up to a quarter of the card, and the cores follow it.
    input: {backend: XPU, config: {}, requests: {}, limits: {kunlunxin.com/vxpu: "1", kunlunxin.com/vxpu-memory: "100"}}
    expected: {request: {count: 1, memory: 24576, percent: 0, cores: 25}}

# The choice of cards on one node.
fit:
  - note: Of equal cards the last is taken.
    input: {<<: *nvidia, devices: [*idle, {<<: *idle, id: b, index: 1}, {<<: *idle, id: c, index: 2}]}
    expected: {fit: true, allocated: "c,NVIDIA,5000,40:;"}
  - note: Spread takes the idle card.
    input: {<<: *nvidia, devices: [*idle, {<<: *busy, id: b, index: 1}]}
    expected: {fit: true, allocated: "a,NVIDIA,5000,40:;"}
  - note: Binpack fills the busy one to the last MiB and core.
    input: {<<: *nvidia, gpu_policy: binpack, devices: [*busy, {<<: *idle, id: b, index: 1}]}
    expected: {fit: true, allocated: "a,NVIDIA,5000,40:;"}
  - note: The pod's annotation beats the config.
    input: {<<: *nvidia, pod_annotations: {hami.io/gpu-scheduler-policy: binpack}, devices: [*busy, {<<: *idle, id: b, index: 1}]}
    expected: {fit: true, allocated: "a,NVIDIA,5000,40:;"}
  - note: A percentage is rounded down.
    input: {<<: *nvidia, devices: [{<<: *idle, devmem: 999}], containers: [{count: 1, memory: 0, percent: 10, cores: 0}]}
    expected: {fit: true, allocated: "a,NVIDIA,99,0:;"}
  - note: Each card is counted under the first check that it fails.
    input:
      <<: *nvidia
      node_annotations: {hami.io/device-cordon: e}
      devices:
        - {<<: *busy, used: 4, usedmem: 19000}
        - {<<: *busy, id: b, index: 1, usedmem: 15001, usedcores: 99}
        - {<<: *busy, id: c, index: 2, usedcores: 61}
        - {<<: *idle, id: d, index: 3, health: false}
        - {<<: *idle, id: e, index: 4}
    expected:
      fit: false
      reason: 1/5 CardCordoned, 1/5 CardInsufficientCore, 1/5 CardInsufficientMemory, 1/5 CardNotHealth, 1/5 CardTimeSlicingExhausted
  - note: All of the cores means the card alone.
    input: {<<: *nvidia, devices: [{<<: *busy, usedcores: 0}], containers: [{<<: *slice, cores: 100}]}
    expected: {fit: false, reason: 1/1 ExclusiveDeviceAllocateConflict}
  - note: A pod that asks for no cores still needs some to be left.
    input: {<<: *nvidia, devices: [{<<: *busy, usedcores: 100}], containers: [{<<: *slice, cores: 0}]}
    expected: {fit: false, reason: 1/1 CardComputeUnitsExhausted}
  - note: One card cannot serve as two.
    input: {<<: *nvidia, devices: [*idle], containers: [{<<: *slice, count: 2}]}
    expected: {fit: false, reason: NodeInsufficientDevice}
  - note: A model is matched by a part of its name, in any case.
    input: {<<: *nvidia, pod_annotations: {nvidia.com/use-gputype: l4}, devices: [*busy, {<<: *idle, id: b, index: 1, type: NVIDIA T4}]}
    expected: {fit: true, allocated: "a,NVIDIA,5000,40:;"}
  - note: A card can be ruled out by its id.
    input: {<<: *nvidia, pod_annotations: {nvidia.com/nouse-gpuuuid: a}, devices: [*idle]}
    expected: {fit: false, reason: 1/1 CardUuidMismatch}
  - note: Two cards must share a NUMA node if the pod says so.
    input:
      <<: *nvidia
      pod_annotations: {nvidia.com/numa-bind: "true"}
      devices: [*idle, {<<: *idle, id: b, index: 1, numa: 1}]
      containers: [{<<: *slice, count: 2}]
    expected: {fit: false, reason: "1/2 AllocatedCardsInsufficientRequest, 1/2 NumaNotFit"}
  - note: A container without cards keeps its slot, and a later one sees what an earlier one took.
    input: {<<: *nvidia, devices: [*idle, {<<: *idle, id: b, index: 1}], containers: [*slice, null, *slice]}
    expected: {fit: true, allocated: "b,NVIDIA,5000,40:;;a,NVIDIA,5000,40:;"}
  - note: Cambricon's plugin is told the index, the cores and the units of memory.
    input:
      <<: *nvidia
      backend: MLU
      devices: [{<<: *mlu, index: 2, used: 0, usedmem: 0, usedcores: 0}]
      containers: [{count: 1, memory: 1024, percent: 0, cores: 15}]
    expected: {fit: true, allocated: "w-cambricon-mlu-0,MLU,1024,15:;", extra_annotations: {CAMBRICON_DSMLU_PROFILE: "2_15_4"}}

# Ten times the sum of the shares of slots, cores and memory that would be in use.
device_score:
  - note: 10 × (2/4 + 70/100 + 16000/20000)
    input: {backend: NVIDIA, device: *busy, request: {memory: 1000, percent: 0, cores: 10}}
    expected: {score: 20}
  - note: 10 × (1/4 + 0 + 30/100)
    input: {backend: NVIDIA, device: *idle, request: {memory: 0, percent: 30, cores: 0}}
    expected: {score: 5.5}

# A node's score is the same sum over all its cards, without the new pod.
node_choice:
  - note: Binpack takes the higher score, 10 × (1/8 + 60/200 + 15000/40000).
    input: {node_policy: binpack, nodes: &nodes {east: [*idle], west: [*busy, {<<: *idle, id: b, index: 1}]}, request: *slice}
    expected: {scores: {east: 0, west: 8}, node: west}
  - note: Spread takes the lower one.
    input: {node_policy: spread, nodes: *nodes, request: *slice}
    expected: {scores: {east: 0, west: 8}, node: east}

# A ResourceQuota, of which another pod has used some.
quota:
  - note: Memory counts once for each card, and may reach the limit.
    input: &quota {config: {}, hard: {limits.nvidia.com/gpumem: "9000"}, used: {memory: 3000, cores: 0}, limits: {nvidia.com/gpu: "3", nvidia.com/gpumem: "2000"}}
    expected: {allowed: true}
  - note: It may not pass it.
    input: {<<: *quota, used: {memory: 3001, cores: 0}}
    expected: {allowed: false}
  - note: Nor may cores.
    input: {config: {}, hard: {limits.nvidia.com/gpucores: "50"}, used: {memory: 1, cores: 30}, limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "1", nvidia.com/gpucores: "21"}}
    expected: {allowed: false}

# The webhook, for a pod with one container called main.
admission:
  - note: Cards alone are whole cards.
    input: {scheduler_name: default-scheduler, limits: {nvidia.com/gpu: "4"}}
    expected: {allowed: true, scheduler_name: hami-scheduler, env: {}, limits: {nvidia.com/gpu: "4", nvidia.com/gpucores: "100"}}
  - note: A slice gets one card, and its priority as a variable.
    input: {scheduler_name: default-scheduler, limits: {nvidia.com/gpumem-percentage: "25", nvidia.com/priority: "1"}}
    expected:
      allowed: true
      scheduler_name: hami-scheduler
      env: {CUDA_TASK_PRIORITY: "1"}
      limits: {nvidia.com/gpu: "1", nvidia.com/gpumem-percentage: "25", nvidia.com/priority: "1"}
  - note: A pod without devices stays with its scheduler.
    input: {scheduler_name: default-scheduler, limits: {cpu: "2"}}
    expected: {allowed: true, scheduler_name: default-scheduler, env: {}, limits: {cpu: "2"}}
  - note: So does one that names another scheduler.
    input: {scheduler_name: batch, limits: {nvidia.com/gpumem: "10"}}
    expected: {allowed: true, scheduler_name: batch, env: {}, limits: {nvidia.com/gpumem: "10"}}
  - note: Ascend's memory is rounded up to a template.
    input: {scheduler_name: default-scheduler, limits: {huawei.com/Ascend910B3: "1", huawei.com/Ascend910B3-memory: "17000"}}
    expected: {allowed: true, scheduler_name: hami-scheduler, env: {}, limits: {huawei.com/Ascend910B3: "1", huawei.com/Ascend910B3-memory: "32768"}}
  - note: A device pod may not choose its own node.
    input: {scheduler_name: default-scheduler, node_name: west, limits: {nvidia.com/gpumem: "10"}}
    expected: {allowed: false, message: pod has node assigned}
  - note: Nor may it be privileged.
    input: {scheduler_name: default-scheduler, privileged: true, limits: {nvidia.com/gpumem: "10"}}
    expected: {allowed: false, message: container main is privileged}

# The node lock, when the pod ml/train-1 is to be bound. `value` is the annotation before and after.
lock:
  - note: A free node is locked.
    input: {now: &now "2026-07-09T23:58:00Z", value: null}
    expected: {result: acquired, value: "2026-07-09T23:58:00Z,ml,train-1"}
  - note: The lock of a pod that exists holds for five minutes, in any time zone.
    input: {now: *now, value: &held "2026-07-09T18:55:00-05:00,ml,train-0", holder_exists: true}
    expected: {result: busy, value: *held}
  - note: After that it is taken over.
    input: {now: *now, value: "2026-07-09T23:50:00Z,ml,train-0", holder_exists: true}
    expected: {result: acquired}
  - note: So is the lock of a pod that is gone.
    input: {now: *now, value: *held, holder_exists: false}
    expected: {result: acquired}
  - note: A lock that names no pod holds until it expires.
    input: {now: *now, value: "2026-07-09T23:57:00Z"}
    expected: {result: busy, value: "2026-07-09T23:57:00Z"}
  - note: One that cannot be read is taken over.
    input: {now: *now, value: "2025-01-01T00:00:00Z,ml"}
    expected: {result: acquired}

# The scheduler asks, and a live device plugin answers within a minute.
handshake:
  - note: A node that was never asked is asked.
    input: {now: &noon "2026-07-09 12:00:00", value: null, allocatable: 10}
    expected: &asked {healthy: true, action: {set: "Requesting_2026-07-09 12:00:00"}}
  - note: An answer is followed by the next request.
    input: {now: *noon, value: Reported yesterday, allocatable: 0}
    expected: *asked
  - note: A request may wait for half a minute.
    input: {now: *noon, value: "Requesting_2026-07-09 11:59:30", allocatable: 0}
    expected: {healthy: true, action: null}
  - note: After two minutes the cards are closed.
    input: {now: *noon, value: "Requesting_2026-07-09 11:58:00", allocatable: 0}
    expected: {healthy: false, action: delete}
  - note: Unless the kubelet still offers them.
    input: {now: *noon, value: "Requesting_2026-07-09 11:58:00", allocatable: 10}
    expected: {healthy: true, action: null}

# One Allocate call to NVIDIA's device plugin, for the pod that holds the lock.
allocate:
  - note: While another container is left to serve, the lock is kept.
    input: {to_allocate: "a,NVIDIA,64,5:;b,NVIDIA,128,7:c,NVIDIA,256,7:;", kubelet_device_count: 1}
    expected:
      env: {NVIDIA_VISIBLE_DEVICES: a, CUDA_DEVICE_MEMORY_LIMIT_0: 64m, CUDA_DEVICE_SM_LIMIT: "5"}
      to_allocate: &rest ";b,NVIDIA,128,7:c,NVIDIA,256,7:;;"
      bind_phase: allocating
      lock_released: false
  - note: The last container releases it.
    input: {to_allocate: *rest, kubelet_device_count: 2}
    expected:
      env: {NVIDIA_VISIBLE_DEVICES: "b,c", CUDA_DEVICE_MEMORY_LIMIT_0: 128m, CUDA_DEVICE_MEMORY_LIMIT_1: 256m, CUDA_DEVICE_SM_LIMIT: "7"}
      to_allocate: ";;;;"
      bind_phase: success
      lock_released: true
