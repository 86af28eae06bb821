# Has the API server keep tenants from getting devices behind the scheduler's back, and each agent to its
# own node. docs/security.md explains them.
#
# This is what the Helm chart installs by default in kube-system, and a test holds the two equal.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stowage-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [noderesourcetopologies]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:stowage-agent'
  variables:
    # Only a token that an administrator has made by hand names no node.
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - name: isLease
      expression: request.resource.resource == 'leases'
  validations:
    - expression: variables.isLease || variables.node == '' || variables.node == object.metadata.name
      message: an agent may change only its own node
      reason: Forbidden
    - expression: |-
        request.resource.resource != 'nodes' || (dyn(object).spec == dyn(oldObject).spec
          && object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
          && object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
          && object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]))
      message: an agent may change only the annotations of its node
      reason: Forbidden
    - expression: |-
        request.?subResource.orValue('') != 'status' || [[dyn(object).status, dyn(oldObject).status], [dyn(oldObject).status, dyn(object).status]].all(pair,
          pair[0].all(field, field in ['capacity', 'allocatable']
            ? pair[0][field].all(name, name.contains('/')
              || (field in pair[1] && name in pair[1][field] && pair[0][field][name] == pair[1][field][name]))
            : field in pair[1] && pair[0][field] == pair[1][field]))
      message: in its node's status, an agent may change only extended resources
      reason: Forbidden
    # The scheduler tells a Lease's node by its owner. A node with a very long name has its uid in the Lease's name.
    - expression: |-
        !variables.isLease || (object.metadata.name.startsWith('stowage-agent-') && (variables.node == '' || (
          (object.metadata.name == 'stowage-agent-' + variables.node || size(variables.node) > 239)
          && [object, oldObject].all(lease, lease == null
            || lease.metadata.?ownerReferences.orValue([]).all(owner, owner.name == variables.node)))))
      message: an agent may change only its own Lease
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stowage-protect-devices
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
  matchConditions:
    - name: not-a-kubelet
      expression: '!("system:nodes" in request.userInfo.groups)'
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: asksForDevice
      expression: |-
        size(object.spec.?resourceClaims.orValue([])) > 0
        || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
          [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].exists(amounts,
            amounts.exists(name, name.contains('/') && (name.startsWith('volcano.sh/vgpu-')
              || name.matches("^(amd[.]com/gpu|amd[.]com/gpucores|amd[.]com/gpumem|aws[.]amazon[.]com/neuron|aws[.]amazon[.]com/neuroncore|birentech[.]com/gpu|cambricon[.]com/mlu[.]smlu[.]vcore|cambricon[.]com/mlu[.]smlu[.]vmemory|cambricon[.]com/vmlu|enflame[.]com/drs-gcu|enflame[.]com/gcu|enflame[.]com/gcu-core|enflame[.]com/gcu-memory|enflame[.]com/vgcu|enflame[.]com/vgcu-percentage|huawei[.]com/.+|huawei[.]com/.+-core|huawei[.]com/.+-memory|hygon[.]com/dcucores|hygon[.]com/dcumem|hygon[.]com/dcunum|iluvatar[.]ai/vgpu|iluvatar[.]ai/.+-vgpu|iluvatar[.]ai/.+[.]vCore|iluvatar[.]ai/.+[.]vMem|koordinator[.]sh/gpu|koordinator[.]sh/gpu-core|koordinator[.]sh/gpu-memory|koordinator[.]sh/gpu-memory-ratio|koordinator[.]sh/gpu[.]shared|kunlunxin[.]com/vxpu|kunlunxin[.]com/vxpu-memory|kunlunxin[.]com/xpu|metax-tech[.]com/gpu|metax-tech[.]com/sgpu|metax-tech[.]com/vcore|metax-tech[.]com/vmemory|mthreads[.]com/sgpu-core|mthreads[.]com/sgpu-memory|mthreads[.]com/vgpu|myvendor[.]com/devcores|myvendor[.]com/device|myvendor[.]com/devmem|nvidia[.]com/gpu|nvidia[.]com/gpucores|nvidia[.]com/gpumem|nvidia[.]com/gpumem-percentage|nvidia[.]com/priority|vastaitech[.]com/va)$")))))
    - name: isPartOfNode
      expression: |-
        variables.containers.exists(container, container.?securityContext.?privileged.orValue(false))
          || object.spec.?volumes.orValue([]).exists(volume,
            volume.?hostPath.?path.orValue('').matches('/(device-plugins|pod-resources)'))
  validations:
    - expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
      message: only a kubelet may create a mirror pod
      reason: Forbidden
    - expression: '!has(object.spec.nodeName) || !variables.asksForDevice'
      message: "a pod that asks for a device cannot set nodeName: use a nodeSelector on kubernetes.io/hostname"
      reason: Forbidden
    - expression: 'object.spec.schedulerName in ["stowage"] || !variables.asksForDevice'
      message: "a pod that asks for a device must have schedulerName stowage; an administrator can allow others in the chart's protectDevices.otherSchedulers"
      reason: Forbidden
    - expression: |-
        variables.containers.all(container, container.?env.orValue([]).all(variable,
          variable.name != 'NVIDIA_VISIBLE_DEVICES' || variable.?value.orValue('') in ['none', 'void']))
          || variables.isPartOfNode
      message: "NVIDIA_VISIBLE_DEVICES may only be none or void: ask for nvidia.com/gpu instead"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stowage-agent
spec:
  policyName: stowage-agent
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stowage-protect-devices
spec:
  policyName: stowage-protect-devices
  validationActions: [Deny]
