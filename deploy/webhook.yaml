# Sends new pods that ask for devices through `stowage webhook`. Fill in the Service and the CA.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stowage
webhooks:
  - name: pods.stowage.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {namespace: kube-system, name: stowage-webhook, path: /webhook, port: 9443}
      caBundle: ""
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    # In an outage a device pod is refused rather than let past the scheduler, and the condition
    # keeps every other pod out of it. Add the domain of any profile of your own.
    failurePolicy: Fail
    matchConditions:
      - name: asks-for-a-device
        expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
            container.?resources.?limits.orValue({}).exists(name, name.split('/')[0] in [
              'amd.com', 'aws.amazon.com', 'birentech.com', 'cambricon.com', 'enflame.com',
              'huawei.com', 'hygon.com', 'iluvatar.ai', 'koordinator.sh', 'kunlunxin.com',
              'metax-tech.com', 'mthreads.com', 'myvendor.com', 'nvidia.com', 'vastaitech.com']))
