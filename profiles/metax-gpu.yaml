# Entire MetaX GPUs, with the node chosen by its topology.
name: metax-gpu
word: Metax-GPU
resources: {count: metax-tech.com/gpu}
defaults: {cores: 100}
inventory:
  capacity: {by: count, slots: 1, memory: 65536}
  idStem: metax
rules:
  score-table:
    losses: metax-tech.com/gpu.topology.losses
    scores: metax-tech.com/gpu.topology.scores
record:
  allocated: hami.io/metax-gpu-devices-allocated
  toAllocate: hami.io/metax-gpu-devices-to-allocate
config:
  section: metax
  keys: {resources.count: resourceCountName}
