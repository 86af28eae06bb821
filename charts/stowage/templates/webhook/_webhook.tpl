{{/*
Not empty if the webhook makes its own certificate. Helm makes it where it can see the cluster. Elsewhere it could not
find the last one, and so would render a new one every time.
*/}}
{{- define "stowage.webhook.signsItself" -}}
{{- $tls := .Values.webhook.tls -}}
{{- if not (or $tls.existingSecret $tls.certManager.enabled (lookup "v1" "Namespace" "" "kube-system")) }}true{{ end -}}
{{- end }}

{{/* Each source of certificates has a Secret of its own, so that an upgrade can change the source. */}}
{{- define "stowage.webhook.secret" -}}
{{- $tls := .Values.webhook.tls -}}
{{- if and $tls.existingSecret $tls.certManager.enabled -}}
  {{- fail "set either webhook.tls.existingSecret or webhook.tls.certManager.enabled, not both" -}}
{{- end -}}
{{- $suffix := ternary "webhook-issued-tls" "webhook-tls" $tls.certManager.enabled -}}
{{- if include "stowage.webhook.signsItself" $ }}{{ $suffix = "webhook-self-signed" }}{{ end -}}
{{- $tls.existingSecret | default (include "stowage.name" (list $ $suffix)) -}}
{{- end }}

{{- define "stowage.webhook.host" -}}
{{ include "stowage.name" (list $ "webhook") }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Given (list $ PATH CA): what both of our entries say, with the CA in base64. */}}
{{- define "stowage.webhook.entry" -}}
{{- $ := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
reinvocationPolicy: IfNeeded
timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
clientConfig:
  service:
    namespace: {{ quote $.Release.Namespace }}
    name: {{ include "stowage.name" (list $ "webhook") }}
    port: {{ $.Values.webhook.port }}
    path: {{ index . 1 }}
  {{- with last . }}
  caBundle: {{ . }}
  {{- end }}
rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
{{- end }}

{{/*
Given (list $ NAMESPACES): a selector of all namespaces but those, and those that the administrator has exempted.
It cannot go by a pod's own labels, as tenants write those.
*/}}
{{- define "stowage.namespacesBut" -}}
{{- with (first .).Values.namespaceLabels -}}
matchLabels: {{ toJson . }}
{{ end -}}
matchExpressions:
  - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
  {{- with concat (last .) (first .).Values.webhook.ignoredNamespaces | uniq }}
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
  {{- end }}
{{- end }}

{{- define "stowage.tenantNamespaces" -}}
{{ include "stowage.namespacesBut" (list $ (list "kube-system" .Release.Namespace)) }}
{{- end }}

{{/* CEL: the pod is for us to place. */}}
{{- define "stowage.webhook.isOurs" -}}
{{- $names := .Values.schedulerNames -}}
{{- if .Values.webhook.takeDefaultScheduler }}{{ $names = append $names "default-scheduler" }}{{ end -}}
object.spec.schedulerName in {{ toJson $names }}
{{- end }}

{{/* CEL: the pod asks for a device, by a claim or by a resource. The cheap test for a slash spares cpu and memory the long expression. */}}
{{- define "stowage.webhook.asksForDevice" -}}
size(object.spec.?resourceClaims.orValue([])) > 0
|| (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
  [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].exists(amounts,
    amounts.exists(name, name.contains('/') && (name.startsWith('volcano.sh/vgpu-')
      || name.matches({{ include "stowage.deviceResources" . | quote }})))))
{{- end }}

{{/* CEL: the pod asks for a device, or for a slice by KAI's annotations, which the webhook turns into one. */}}
{{- define "stowage.webhook.needsDevice" -}}
({{ include "stowage.webhook.asksForDevice" $ }}
|| (['gpu-fraction', 'gpu-memory'].exists(key, key in object.metadata.?annotations.orValue({}))
  && (object.spec.schedulerName == 'kai-scheduler' || 'kai.scheduler/queue' in object.metadata.?labels.orValue({}))))
{{- end }}
