{{- if (.Values.flowSchemas).enabled }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $everything := dict "apiGroups" (list "*") "resources" (list "*") }}
{{- /* Each: its name, the component, the priority level, its precedence and the resources. */}}
{{- $schemas := list (list "leader-election" "scheduler" "leader-election" 150 $leases) (list "scheduler" "scheduler" "workload-high" 850 $everything) }}
{{- if .Values.agent.enabled }}
  {{- $schemas = concat $schemas (list (list "agent-leases" "agent" "node-high" 450 $leases) (list "agent" "agent" "workload-high" 850 $everything)) }}
{{- end }}
{{- range $schemas }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "stowage.name" (list $ (first .)) }}
  labels: {{- include "stowage.labels" (list $ (index . 1)) | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: {{ index . 2 }}}
  matchingPrecedence: {{ index . 3 }}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ quote $.Release.Namespace }}, name: {{ include "stowage.name" (list $ (index . 1)) }}}
      resourceRules:
        - {{ merge (dict "verbs" (list "*") "namespaces" (list "*") "clusterScope" true) (last .) | toJson }}
{{- end }}
{{- end }}
