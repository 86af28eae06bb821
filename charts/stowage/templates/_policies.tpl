{{/* Given (list $ COMPONENT SPEC): a policy that the API server itself enforces, with its binding. */}}
{{- define "stowage.policy" -}}
{{- $component := initial . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "stowage.name" $component }}
  labels: {{- include "stowage.labels" $component | nindent 4 }}
spec: {{- last . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "stowage.name" $component }}
  labels: {{- include "stowage.labels" $component | nindent 4 }}
spec:
  policyName: {{ include "stowage.name" $component }}
  validationActions: [Deny]
{{- end }}

{{/* What a tenant's new pod may not do, whether or not the webhook has seen it. */}}
{{- define "stowage.policy.newPods" -}}
{{- $schedulers := concat .Values.schedulerNames .Values.protectDevices.otherSchedulers -}}
{{- if not (and .Values.webhook.enabled .Values.webhook.takeDefaultScheduler) -}}
  {{- $schedulers = append $schedulers "default-scheduler" -}}
{{- end -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  namespaceSelector: {{- include "stowage.tenantNamespaces" $ | nindent 4 }}
matchConditions:
  - name: not-a-kubelet
    expression: '!("system:nodes" in request.userInfo.groups)'
variables:
  - name: containers
    expression: object.spec.containers + object.spec.?initContainers.orValue([])
  - name: asksForDevice
    expression: |- {{- include "stowage.webhook.asksForDevice" $ | nindent 6 }}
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
  - expression: 'object.spec.schedulerName in {{ toJson $schedulers }} || !variables.asksForDevice'
    message: "a pod that asks for a device must have schedulerName {{ first $schedulers }}; an administrator can allow others in the chart's protectDevices.otherSchedulers"
    reason: Forbidden
  - expression: |-
      variables.containers.all(container, container.?env.orValue([]).all(variable,
        variable.name != 'NVIDIA_VISIBLE_DEVICES' || variable.?value.orValue('') in ['none', 'void']))
        || variables.isPartOfNode
    message: "NVIDIA_VISIBLE_DEVICES may only be none or void: ask for nvidia.com/gpu instead"
    reason: Forbidden
{{- end }}

{{/* Roles cannot be narrowed to one node, so this does it by the node's name in the agent's token. */}}
{{- define "stowage.policy.agent" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
    - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
    - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [noderesourcetopologies]}
matchConditions:
  - name: is-an-agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "stowage.name" (list $ "agent") }}'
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
{{- end }}

{{/* With its role alone, the webhook could have itself called for any object of the cluster. */}}
{{- define "stowage.policy.webhook" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [mutatingwebhookconfigurations]}
matchConditions:
  - name: is-the-webhook
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "stowage.name" (list $ "webhook") }}'
variables:
  - name: withoutBundles
    expression: |-
      [object, oldObject].map(configuration, configuration.webhooks.map(webhook, [
        dyn(webhook.name), dyn(webhook.clientConfig.?service), dyn(webhook.?rules), dyn(webhook.?matchConditions),
        dyn(webhook.?namespaceSelector), dyn(webhook.?objectSelector), dyn(webhook.?failurePolicy)]))
validations:
  - expression: variables.withoutBundles[0] == variables.withoutBundles[1]
    message: the webhook may not change which requests it gets, or where they go
    reason: Forbidden
{{- end }}
