image:
  # Required. No image is published: build one with `cargo xtask image` and name it here.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # As in sha256:…. It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Pods that name any of these are Stowage's. The webhook gives device pods the first.
schedulerNames: [stowage]

# These two confine a trial. Pods are placed only on the nodes of this label selector, as in pool=trial.
nodePool: ""
# The webhook takes pods, and protectDevices refuses them, only in namespaces with all of these labels.
namespaceLabels: {}

# The config file, as a map or as text: --set-file config=device-config.yaml takes HAMi's as it is.
config:

# Device profiles beside the built-in ones, by any name, each as a map or as text:
# --set-file profiles.mycard=mycard.yaml
profiles: {}

# error, warn, info or debug.
logLevel: info

# Where the pods serve probes, metrics and the webhook. "::" for a cluster with IPv6 pod addresses.
listenAddress: 0.0.0.0

# What every object's name starts with. Empty means the release's name, with "-stowage" unless it has that word.
fullnameOverride: ""

# For every object and pod.
commonLabels: {}

scheduler:
  # One leads and the others stand by.
  replicas: 2
  # Metrics and probes, in plain HTTP.
  port: 10251
  # Add a PodMonitor, which needs the Prometheus Operator.
  monitorEnabled: false
  # Applies from two replicas up.
  podDisruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # The keys from here down mean the same for the webhook and the agent.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  # Empty means that replicas prefer different nodes.
  affinity: {}
  topologySpreadConstraints: []
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

webhook:
  # Without it, pods must name the scheduler and give a count of cards themselves.
  enabled: true
  replicas: 2
  # On GKE the pods listen on 10250 in place of this default, as a private cluster's firewall lets little else through.
  port: 9443
  # For an API server that cannot reach pods' addresses, as on EKS with an overlay network.
  hostNetwork: false
  # Also take pods that name default-scheduler, as all do that name none.
  takeDefaultScheduler: true
  # Take the pods that ask for no device too, outside kube-system and the release's namespace. Otherwise they get
  # round their quotas, kube-scheduler may evict guaranteed pods for them, and their images may ask for every card.
  takeAllPods: true
  timeoutSeconds: 10
  # Namespaces whose pods never reach it, beside those labelled hami.io/webhook=ignore.
  ignoredNamespaces: []
  # With neither of the two below, Helm makes a certificate at install and keeps it on upgrades. Under `helm template`,
  # which sees no cluster, the webhook makes it.
  tls:
    certManager:
      enabled: false
      # An issuer that fills in ca.crt, as in {kind: ClusterIssuer, name: ours}. Empty means a CA of the release's own.
      issuerRef: {}
    # A kubernetes.io/tls Secret of your own, and the PEM of the CA that signed it.
    existingSecret: ""
    caBundle: ""
  podDisruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

agent:
  # Without it, nodes need a vendor's device plugin.
  enabled: true
  # Empty means the nodes labelled stowage.dev/agent=true, because it must not run beside another plugin for the same
  # cards. For every node: {kubernetes.io/os: linux}.
  nodeSelector: {}
  # The NVIDIA runtime, often "nvidia", unless that is the nodes' default.
  runtimeClassName: ""
  # What holds a container to its slice: limiter, hami-core or none.
  enforcement: limiter
  # Lets autoscalers add nodes for slices. Read "Autoscalers" in docs/operations.md first.
  listTotals: false
  # Write the cpusets of the node's pods, as exclusive CPUs need.
  applyCpusets: true
  # Settings for single nodes, in the form of HAMi's config.json, as a map or as text.
  nodeConfig:
  hostPaths:
    # The kubelet's --root-dir.
    kubelet: /var/lib/kubelet
    # Its configuration file. Empty means config.yaml in that folder, if it is there.
    kubeletConfig: ""
    # Its --config-dir, if it has one, as on EKS and k3s.
    kubeletConfigDir: ""
    devicePlugins: /var/lib/kubelet/device-plugins
    # A folder with NVIDIA's CDI spec, such as /etc/cdi, if it is not in /var/run/cdi.
    cdiSpecs: ""
    cgroups: /sys/fs/cgroup
    # For files that containers mount, the limiter among them, so not on a noexec file system.
    state: /var/lib/stowage
    # A file that lists devices other than NVIDIA's. If named, it must be on every node that has the agent.
    inventory: ""
    # Only for "enforcement: hami-core".
    hamiCoreLibrary: /usr/local/vgpu/libvgpu.so
  # Metrics and probes, in plain HTTP.
  port: 9316
  monitorEnabled: false
  # The DaemonSet's. Empty means one node at a time.
  updateStrategy: {}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations:
    # How the agent gets NVML where the GPU Operator has its NRI plugin in place of a runtime class.
    nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all
  priorityClassName: system-node-critical
  tolerations: [{operator: Exists}]
  # The agent holds the driver open, so it leaves a node while the GPU Operator replaces that.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: nvidia.com/gpu.deploy.container-toolkit, operator: NotIn, values: [paused-for-driver-upgrade]}
              - {key: nvidia.com/gpu.deploy.client, operator: NotIn, values: [paused-for-driver-upgrade]}
  podSecurityContext:
    # The kubelet's sockets and the cgroups belong to root.
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    # These two let it remove what containers of other users have left in its folder.
    capabilities: {drop: [ALL], add: [DAC_OVERRIDE, FOWNER]}

# Has the API server refuse edits to the record of what a bound pod was given.
protectRecords:
  enabled: true
  # Service accounts of these namespaces may still edit it. So may any that may patch nodes, as device plugins do.
  exemptNamespaces: [kube-system]

# Has the API server refuse a new pod that would get a device without Stowage's knowledge.
protectDevices:
  enabled: true
  # Schedulers that may place device pods too. Their pods are charged to quotas, but not held to the caps.
  otherSchedulers: []

# Puts our calls to the API server at the priority levels of Kubernetes' own scheduler and kubelets. Otherwise they
# queue with every workload's, and Leases run out on a busy server.
flowSchemas:
  enabled: true

crds:
  # A CRD that another owner has installed is left alone, and uninstalling removes none.
  enabled: true

monitoring:
  # For the PodMonitors and the PrometheusRule: the labels by which your Prometheus selects them.
  labels: {}
  scrapeInterval: 30s
  alerts:
    # Add a PrometheusRule.
    enabled: false
  dashboards:
    # Add a ConfigMap for each dashboard, for Grafana's sidecar to find.
    enabled: false
    # Empty means the release's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}
