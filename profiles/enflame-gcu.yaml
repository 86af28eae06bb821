# Entire Enflame GCUs.
name: enflame-gcu
word: GCU
resources: {count: enflame.com/gcu}
defaults: {cores: 100}
inventory:
  capacity: {by: count, slots: 1, memory: 100}
  idStem: GCU
record:
  allocated: hami.io/enflame-gcu-devices-allocated
  toAllocate: hami.io/enflame-gcu-devices-to-allocate
config:
  section: enflame
  keys: {resources.count: resourceNameGCU}
