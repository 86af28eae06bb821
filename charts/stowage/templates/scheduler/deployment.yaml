{{- $scheduler := list $ "scheduler" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "stowage.metadata" $scheduler | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  # A new version that cannot start, as with a fault in the config, replaces nothing.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "stowage.selector" $scheduler | nindent 6 }}
  template:
    metadata: {{- include "stowage.pod.metadata" $scheduler | nindent 6 }}
    spec:
      {{- include "stowage.pod.spec" $scheduler | nindent 6 }}
      containers:
        - {{ include "stowage.container" $scheduler | indent 10 | trim }}
          args:
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            - --metrics-listen={{ include "stowage.address" $scheduler }}
            {{- /* By default the Lease follows the scheduler names, and changing those would give two leaders. */}}
            - --leader-elect-resource-name={{ include "stowage.fullname" $ }}
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            - --agent-namespace={{ .Release.Namespace }}
            {{- with .Values.nodePool }}
            - {{ print "--node-selector=" . | quote }}
            {{- end }}
            {{- include "stowage.args" $scheduler | nindent 12 }}
          {{- with .Values.scheduler.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.scheduler.port }}}
          {{- include "stowage.probes" (list "metrics" "HTTP") | nindent 10 }}
          volumeMounts: {{- include "stowage.volumeMounts" $scheduler | nindent 12 }}
      volumes: {{- include "stowage.volumes" $scheduler | nindent 8 }}
---
{{ include "stowage.account" (append $scheduler "rbac.yaml") }}
{{- range $name, $file := dict "volcano" "volcano-rbac.yaml" "kai-scheduler" "kai-rbac.yaml" }}
{{- if has $name $.Values.schedulerNames }}
{{- include "stowage.roles" (append $scheduler $file) }}
{{- end }}
{{- end }}
---
{{ include "stowage.disruptionBudget" $scheduler }}
---
{{ include "stowage.podMonitor" $scheduler }}
