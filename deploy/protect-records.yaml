# Stops a pod's owner from editing the record of which cards and CPUs the pod has, and the labels that
# give its quota and its protection. A running scheduler ignores such edits, but one that starts later
# would believe them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stowage-protect-records
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: bound
      expression: has(oldObject.spec.nodeName)
    - name: not-the-platform
      expression: >-
        !request.userInfo.groups.exists(group,
          group in ['system:masters', 'system:nodes', 'system:serviceaccounts:kube-system'])
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: protected
      expression: >-
        '^hami[.]io/(.*-(allocated|to-allocate|allocations)|vgpu-node|bind-phase|bind-time)$|/device-allocated$|^scheduling[.]koordinator[.]sh/resource-status$'
    # Device plugins work through the record, and no tenant may patch nodes.
    - name: isDevicePlugin
      expression: authorizer.group('').resource('nodes').check('patch').allowed()
  validations:
    - expression: >-
        (variables.before.all(key, !key.matches(variables.protected)
          || (key in variables.after && variables.after[key] == variables.before[key]))
        && variables.after.all(key, !key.matches(variables.protected) || key in variables.before))
        || variables.isDevicePlugin
      message: the record of a bound pod's devices and CPUs cannot be changed
      reason: Forbidden
    - expression: >-
        ['quota.scheduling.koordinator.sh/name', 'quota.scheduling.koordinator.sh/preemptible',
          'scheduling.koordinator.sh/disable-preemptible', 'kai.scheduler/queue', 'kai.scheduler/preemptibility',
          'priorityClassName', 'volcano.sh/preemptable'].all(key,
          object.metadata.?labels[?key].orValue('') == oldObject.metadata.?labels[?key].orValue(''))
        && ['scheduling.volcano.sh/queue-name', 'volcano.sh/preemptable', 'volcano.sh/vgpu-ids-new'].all(key,
          object.metadata.?annotations[?key].orValue('') == oldObject.metadata.?annotations[?key].orValue(''))
      message: the quota and the protection of a bound pod cannot be changed
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stowage-protect-records
spec:
  policyName: stowage-protect-records
  validationActions: [Deny]
