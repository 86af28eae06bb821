{{- if .Values.webhook.enabled }}
{{- $tls := .Values.webhook.tls }}
{{- $secret := include "stowage.webhook.secret" $ }}
{{- $labels := include "stowage.labels" (list $ "webhook") }}
{{- /* A pod without devices, such as a DaemonSet's, may have to run outside the pool. */}}
{{- $takesAllPods := and .Values.webhook.takeAllPods (not .Values.nodePool) }}
{{- $ca := "" }}
{{- if $tls.existingSecret }}
  {{- $ca = required "webhook.tls.existingSecret needs webhook.tls.caBundle" $tls.caBundle | b64enc }}
{{- else if not (or $tls.certManager.enabled (include "stowage.webhook.signsItself" $)) }}
  {{- /* Kept once made: running pods see a new one only a minute or so after the API server does. */}}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
  {{- if not $data }}
    {{- $host := include "stowage.webhook.host" $ }}
    {{- $authority := genCA "stowage-webhook-ca" 3650 }}
    {{- $issued := genSignedCert "stowage-webhook" nil (list $host) 3650 $authority }}
    {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
  {{- end }}
  {{- $ca = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- nindent 4 $labels }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "stowage.fullname" $ }}
  labels: {{- nindent 4 $labels }}
  annotations:
    # AKS would add terms to the selectors, with which an upgrade then conflicts.
    admissions.enforcer/disabled: "true"
  {{- if include "stowage.webhook.signsItself" $ }}
    stowage.dev/self-signed-secret: {{ $secret }}
  {{- end }}
  {{- if $tls.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "stowage.name" (list $ "webhook") }}
  {{- end }}
webhooks:
  # In an outage a device pod is refused rather than let past the scheduler.
  - name: pods.stowage.dev
    {{- include "stowage.webhook.entry" (list $ "/admit" $ca) | nindent 4 }}
    namespaceSelector: {{- include "stowage.namespacesBut" (list $ list) | nindent 6 }}
    failurePolicy: Fail
    matchConditions:
      - name: is-ours
        expression: {{ include "stowage.webhook.isOurs" $ | squote }}
      - name: asks-for-a-device
        expression: |- {{- include "stowage.webhook.needsDevice" $ | nindent 10 }}
  {{- if or $takesAllPods (include "stowage.hidesDevices" $) }}
  # The other pods are held to their quotas too, and get no cards. An outage lets them in as they are.
  - name: other-pods.stowage.dev
    {{- include "stowage.webhook.entry" (list $ (ternary "/admit" "/webhook" $takesAllPods) $ca) | nindent 4 }}
    namespaceSelector: {{- include "stowage.tenantNamespaces" $ | nindent 6 }}
    failurePolicy: Ignore
    matchConditions:
      - name: asks-for-no-device
        expression: |- {{- print "!" (include "stowage.webhook.needsDevice" $) | nindent 10 }}
  {{- end }}
{{- end }}
