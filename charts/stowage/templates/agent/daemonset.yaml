{{- if .Values.agent.enabled }}
{{- $agent := list $ "agent" }}
{{- $nodeConfig := include "stowage.document" (list "agent.nodeConfig" .Values.agent.nodeConfig) | fromJson }}
{{- $mounts := include "stowage.agent.hostMounts" $ | fromYamlArray -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "stowage.metadata" $agent | nindent 2 }}
spec:
  {{- with .Values.agent.updateStrategy }}
  updateStrategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- include "stowage.selector" $agent | nindent 6 }}
  template:
    metadata: {{- include "stowage.pod.metadata" $agent | nindent 6 }}
    spec:
      {{- include "stowage.pod.spec" $agent | nindent 6 }}
      {{- if not .Values.agent.nodeSelector }}
      nodeSelector: {stowage.dev/agent: "true"}
      {{- end }}
      containers:
        - {{ include "stowage.container" $agent | indent 10 | trim }}
          args:
            - --metrics-listen={{ include "stowage.address" $agent }}
            - --agent-namespace={{ .Release.Namespace }}
            - --enforcement={{ .Values.agent.enforcement }}
            - --list-totals={{ .Values.agent.listTotals }}
            - --apply-cpusets={{ .Values.agent.applyCpusets }}
            - --sysroot=/host
            {{- range $mounts }}
            {{- with .flag }}
            - {{ quote . }}
            {{- end }}
            {{- end }}
            {{- if $nodeConfig }}
            - --node-config=/etc/stowage/nodes/nodes.yaml
            {{- end }}
            {{- include "stowage.args" $agent | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # These have the NVIDIA runtime add NVML. Other runtimes ignore them.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- with .Values.agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.agent.port }}}
          {{- include "stowage.probes" (list "metrics" "HTTP") | nindent 10 }}
          volumeMounts:
            {{- range $mounts }}
            - {{ omit . "hostPath" "flag" | toJson }}
            {{- end }}
            - {name: nodes, mountPath: /etc/stowage/nodes, readOnly: true}
            {{- include "stowage.volumeMounts" $agent | nindent 12 }}
      volumes:
        {{- range $mounts }}
        - {{ pick . "name" "hostPath" | toJson }}
        {{- end }}
        - name: nodes
          configMap: {name: {{ include "stowage.name" $agent }}}
        {{- include "stowage.volumes" $agent | nindent 8 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "stowage.metadata" $agent | nindent 2 }}
{{- with $nodeConfig }}
data:
  nodes.yaml: | {{- toYaml . | nindent 4 }}
{{- end }}
---
{{ include "stowage.account" (append $agent "agent-rbac.yaml") }}
---
{{ include "stowage.policy" (append $agent (include "stowage.policy.agent" $)) }}
---
{{ include "stowage.podMonitor" $agent }}
{{- end }}
