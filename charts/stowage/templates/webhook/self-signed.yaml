{{- if and .Values.webhook.enabled (include "stowage.webhook.signsItself" $) }}
{{- $webhook := list $ "webhook" }}
{{- $name := include "stowage.name" $webhook }}
{{- $labels := include "stowage.labels" $webhook }}
# The webhook fills it in.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "stowage.webhook.secret" $ }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- nindent 4 $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "stowage.metadata" $webhook | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "stowage.webhook.secret" $ }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "stowage.metadata" $webhook | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- nindent 4 $labels }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "stowage.fullname" $ }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- nindent 4 $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{ include "stowage.policy" (append $webhook (include "stowage.policy.webhook" $)) }}
{{- end }}
