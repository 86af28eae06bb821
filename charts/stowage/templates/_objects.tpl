{{/* Objects that more than one component has. */}}

{{/* Given (list $ COMPONENT FILE): its ServiceAccount, with the roles in that file of deploy/. */}}
{{- define "stowage.account" -}}
{{- $component := initial . -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "stowage.metadata" $component | nindent 2 }}
{{- include "stowage.roles" . }}
{{- end }}

{{/* Given (list $ COMPONENT FILE): the roles in that file of deploy/, bound to its ServiceAccount. */}}
{{- define "stowage.roles" -}}
{{- $ := first . -}}
{{- $component := initial . -}}
{{- $name := include "stowage.name" $component -}}
{{- range $role := include "stowage.shipped" (list $ (last .)) | fromJsonArray }}
{{- if has $role.kind (list "Role" "ClusterRole") }}
{{- $metadata := include "stowage.metadata" $component | fromYaml }}
{{- if eq $role.kind "ClusterRole" }}
  {{- $_ := unset $metadata "namespace" }}
{{- end }}
{{- $_ := set $metadata "name" (print (include "stowage.fullname" $) (trimPrefix "stowage" $role.metadata.name)) }}
{{- /* The only objects that rules name are the scheduler's Leases, one each. */}}
{{- range $rule := $role.rules }}
  {{- if $rule.resourceNames }}
    {{- $_ := set $rule "resourceNames" (list (print (include "stowage.fullname" $) (trimPrefix "stowage" (first $rule.resourceNames)))) }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role.kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}

{{- define "stowage.disruptionBudget" -}}
{{- $own := get (first .).Values (last .) -}}
{{- if and $own.podDisruptionBudget.enabled (gt (int $own.replicas) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "stowage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ $own.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "stowage.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/* Given (list $ COMPONENT): metadata with the labels that Prometheus selects by. */}}
{{- define "stowage.monitoring.metadata" -}}
{{- merge (include "stowage.metadata" . | fromYaml) (pick (first .).Values.monitoring "labels") | toYaml -}}
{{- end }}

{{- define "stowage.podMonitor" -}}
{{- $ := first . -}}
{{- if (get $.Values (last .)).monitorEnabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "stowage.monitoring.metadata" . | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels: {{- include "stowage.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      interval: {{ $.Values.monitoring.scrapeInterval }}
      # A series about a workload has that workload's namespace and pod, not ours.
      honorLabels: true
      authorization:
        credentials: {name: {{ include "stowage.name" (list $ "metrics") }}, key: token}
{{- end }}
{{- end }}
