# AWS Inferentia and Trainium. A container asks for devices or for cores.
name: neuron
word: AWSNeuron
resources:
  count: aws.amazon.com/neuron
  cores: aws.amazon.com/neuroncore
units: {coreLots: 2}
defaults: {noMemory: true}
inventory:
  capacity: {by: count}
  idStem: AWSNeuron
filters:
  ids: aws.amazon.com/use-neuron-uuid
  notIds: aws.amazon.com/nouse-neuron-uuid
skipChecks: [exclusive]
rules:
  core-mask: {}
  contiguous:
    alignedLengths: [4, 8, 16]
    anyRunWhere: {node.kubernetes.io/instance-type: inf}
record:
  allocated: hami.io/aws-neuron-devices-allocated
  servedFlags: NEURON_ALLOCATED
  extra:
    AWS_NEURON_IDS: "{unitIndexes}"
    NEURON_RESOURCE_TYPE: "{coresResource}"
    NEURON_ALLOC_TIME: "{nanoseconds}"
    aws.amazon.com/predicate-node: "{node}"
admission: {positive: [count, cores]}
config: {section: awsneuron}
