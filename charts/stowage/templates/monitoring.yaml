{{- if or .Values.scheduler.monitorEnabled (and .Values.agent.enabled .Values.agent.monitorEnabled) }}
# Prometheus sends this token to see the series that name pods. Kubernetes makes it, and its account has no rights.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "stowage.metadata" (list $ "metrics") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata: {{- include "stowage.metadata" (list $ "metrics") | nindent 2 }}
  annotations: {kubernetes.io/service-account.name: {{ include "stowage.name" (list $ "metrics") }}}
type: kubernetes.io/service-account-token
{{- end }}
---
{{- if .Values.monitoring.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "stowage.monitoring.metadata" (list $ "alerts") | nindent 2 }}
spec: {{- .Files.Get "files/dashboards/alerts.yaml" | nindent 2 }}
{{- end }}

{{- $dashboards := .Values.monitoring.dashboards }}
{{- if $dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $metadata := include "stowage.metadata" (list $ "dashboard") | fromYaml }}
{{- $_ := set $metadata "name" (print $metadata.name "-" (base $path | trimSuffix ".json")) }}
{{- $_ := set $metadata "namespace" ($dashboards.namespace | default $metadata.namespace) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- merge $metadata (pick $dashboards "labels" "annotations") | toYaml | nindent 2 }}
data:
  {{- /* The sidecar puts every ConfigMap's files in one folder. */}}
  stowage-{{ base $path }}: | {{- $.Files.Get $path | nindent 4 }}
{{- end }}
{{- end }}
