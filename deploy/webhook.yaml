# Sends new pods through `stowage webhook`. Fill in the Service and the CA.
#
# This is what the Helm chart installs by default, and a test holds the two equal. If you use other
# scheduler names, or profiles of your own, add them to the conditions.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stowage
webhooks:
  # In an outage a device pod is refused rather than let past the scheduler.
  - name: pods.stowage.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        namespace: kube-system
        name: stowage-webhook
        port: 9443
        path: /admit
      caBundle: ""
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    failurePolicy: Fail
    matchConditions:
      - name: is-ours
        expression: 'object.spec.schedulerName in ["stowage","default-scheduler"]'
      - name: asks-for-a-device
        expression: |-
          (size(object.spec.?resourceClaims.orValue([])) > 0
          || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
            [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(name, name.contains('/') && (name.startsWith('volcano.sh/vgpu-')
                || name.matches("^(amd[.]com/gpu|amd[.]com/gpucores|amd[.]com/gpumem|aws[.]amazon[.]com/neuron|aws[.]amazon[.]com/neuroncore|birentech[.]com/gpu|cambricon[.]com/mlu[.]smlu[.]vcore|cambricon[.]com/mlu[.]smlu[.]vmemory|cambricon[.]com/vmlu|enflame[.]com/drs-gcu|enflame[.]com/gcu|enflame[.]com/gcu-core|enflame[.]com/gcu-memory|enflame[.]com/vgcu|enflame[.]com/vgcu-percentage|huawei[.]com/.+|huawei[.]com/.+-core|huawei[.]com/.+-memory|hygon[.]com/dcucores|hygon[.]com/dcumem|hygon[.]com/dcunum|iluvatar[.]ai/vgpu|iluvatar[.]ai/.+-vgpu|iluvatar[.]ai/.+[.]vCore|iluvatar[.]ai/.+[.]vMem|koordinator[.]sh/gpu|koordinator[.]sh/gpu-core|koordinator[.]sh/gpu-memory|koordinator[.]sh/gpu-memory-ratio|koordinator[.]sh/gpu[.]shared|kunlunxin[.]com/vxpu|kunlunxin[.]com/vxpu-memory|kunlunxin[.]com/xpu|metax-tech[.]com/gpu|metax-tech[.]com/sgpu|metax-tech[.]com/vcore|metax-tech[.]com/vmemory|mthreads[.]com/sgpu-core|mthreads[.]com/sgpu-memory|mthreads[.]com/vgpu|myvendor[.]com/devcores|myvendor[.]com/device|myvendor[.]com/devmem|nvidia[.]com/gpu|nvidia[.]com/gpucores|nvidia[.]com/gpumem|nvidia[.]com/gpumem-percentage|nvidia[.]com/priority|vastaitech[.]com/va)$")))))
          || (['gpu-fraction', 'gpu-memory'].exists(key, key in object.metadata.?annotations.orValue({}))
            && (object.spec.schedulerName == 'kai-scheduler' || 'kai.scheduler/queue' in object.metadata.?labels.orValue({}))))
  # The other pods are held to their quotas too, and get no cards. An outage lets them in as they are.
  - name: other-pods.stowage.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        namespace: kube-system
        name: stowage-webhook
        port: 9443
        path: /admit
      caBundle: ""
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    failurePolicy: Ignore
    matchConditions:
      - name: asks-for-no-device
        expression: |-
          !(size(object.spec.?resourceClaims.orValue([])) > 0
          || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
            [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(name, name.contains('/') && (name.startsWith('volcano.sh/vgpu-')
                || name.matches("^(amd[.]com/gpu|amd[.]com/gpucores|amd[.]com/gpumem|aws[.]amazon[.]com/neuron|aws[.]amazon[.]com/neuroncore|birentech[.]com/gpu|cambricon[.]com/mlu[.]smlu[.]vcore|cambricon[.]com/mlu[.]smlu[.]vmemory|cambricon[.]com/vmlu|enflame[.]com/drs-gcu|enflame[.]com/gcu|enflame[.]com/gcu-core|enflame[.]com/gcu-memory|enflame[.]com/vgcu|enflame[.]com/vgcu-percentage|huawei[.]com/.+|huawei[.]com/.+-core|huawei[.]com/.+-memory|hygon[.]com/dcucores|hygon[.]com/dcumem|hygon[.]com/dcunum|iluvatar[.]ai/vgpu|iluvatar[.]ai/.+-vgpu|iluvatar[.]ai/.+[.]vCore|iluvatar[.]ai/.+[.]vMem|koordinator[.]sh/gpu|koordinator[.]sh/gpu-core|koordinator[.]sh/gpu-memory|koordinator[.]sh/gpu-memory-ratio|koordinator[.]sh/gpu[.]shared|kunlunxin[.]com/vxpu|kunlunxin[.]com/vxpu-memory|kunlunxin[.]com/xpu|metax-tech[.]com/gpu|metax-tech[.]com/sgpu|metax-tech[.]com/vcore|metax-tech[.]com/vmemory|mthreads[.]com/sgpu-core|mthreads[.]com/sgpu-memory|mthreads[.]com/vgpu|myvendor[.]com/devcores|myvendor[.]com/device|myvendor[.]com/devmem|nvidia[.]com/gpu|nvidia[.]com/gpucores|nvidia[.]com/gpumem|nvidia[.]com/gpumem-percentage|nvidia[.]com/priority|vastaitech[.]com/va)$")))))
          || (['gpu-fraction', 'gpu-memory'].exists(key, key in object.metadata.?annotations.orValue({}))
            && (object.spec.schedulerName == 'kai-scheduler' || 'kai.scheduler/queue' in object.metadata.?labels.orValue({}))))
