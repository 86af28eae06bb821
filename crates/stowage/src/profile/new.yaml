# A device profile for Stowage. Try it with `stowage profile check FILE`.
# `stowage profile schema` prints a JSON Schema of every key, for your editor.

# Also the device's section in the config file.
name: acme
# The keyword that your device plugin looks for in a pod's record.
word: ACME

# What pods put in their limits. Only the count is required.
resources:
  count: example.com/acme
  memory: example.com/acme-memory
  cores: example.com/acme-cores

# MiB in one unit of memory, and units of cores in one card.
units: {memory: 1, wholeCores: 100}

# For what a pod leaves out. Without memory it gets all of a card's.
defaults: {count: 1, cores: 0, wholeCardIsExclusive: true}

# The node annotation in which the plugin lists its cards, each as
# id,slots,MiB,cores,model,NUMA node,healthy:
inventory: {annotation: hami.io/node-acme-register}

# Leave these out if the plugin neither answers a handshake nor releases a node lock.
handshake: hami.io/node-handshake-acme
lock: {key: hami.io/mutex.lock}

# Pod annotations that choose among cards.
filters:
  models: example.com/use-acme-type
  notModels: example.com/nouse-acme-type
  ids: example.com/use-acme-uuid
  notIds: example.com/nouse-acme-uuid

# What else decides which cards a pod gets.
# rules:
#   group-affinity: {detail: board, bonus: 10}

# Pod annotations that say what each container was given.
record:
  allocated: hami.io/acme-devices-allocated
  toAllocate: hami.io/acme-devices-to-allocate
  # extra:
  #   example.com/acme-index: "{index}"
