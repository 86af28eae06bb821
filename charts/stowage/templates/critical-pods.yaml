{{- if and (include "stowage.isGke" $) (ne .Release.Namespace "kube-system") }}
# GKE allows these two priority classes only in a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "stowage.metadata" (list $ "critical-pods") | nindent 2 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
