{{- if .Values.webhook.enabled }}
{{- $webhook := list $ "webhook" -}}
{{- $signsItself := include "stowage.webhook.signsItself" $ | empty | not -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "stowage.metadata" $webhook | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    {{- if .Values.webhook.hostNetwork }}
    # A new pod may find no other node whose port is free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "stowage.selector" $webhook | nindent 6 }}
  template:
    metadata: {{- include "stowage.pod.metadata" $webhook | nindent 6 }}
    spec:
      {{- include "stowage.pod.spec" $webhook | nindent 6 }}
      containers:
        - {{ include "stowage.container" $webhook | indent 10 | trim }}
          args:
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            - --force-overwrite-default-scheduler={{ .Values.webhook.takeDefaultScheduler }}
            - --listen={{ include "stowage.address" $webhook }}
            - --cert-file=/etc/stowage/tls/tls.crt
            - --key-file=/etc/stowage/tls/tls.key
            {{- if $signsItself }}
            - --self-signed-secret={{ include "stowage.webhook.secret" $ }}
            - --webhook-configuration={{ include "stowage.fullname" $ }}
            {{- end }}
            {{- include "stowage.args" $webhook | nindent 12 }}
          {{- with .Values.webhook.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ include "stowage.containerPort" $webhook }}}
          {{- include "stowage.probes" (list "https" "HTTPS") | nindent 10 }}
          # Requests keep coming until every node has heard that the pod is going.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: tls, mountPath: /etc/stowage/tls, readOnly: {{ not $signsItself }}}
            {{- include "stowage.volumeMounts" $webhook | nindent 12 }}
      volumes:
        - name: tls
          {{- if $signsItself }}
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
          {{- else }}
          secret: {secretName: {{ include "stowage.webhook.secret" $ | quote }}}
          {{- end }}
        {{- include "stowage.volumes" $webhook | nindent 8 }}
---
# It calls the API server only for a certificate of its own making.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "stowage.metadata" $webhook | nindent 2 }}
automountServiceAccountToken: {{ $signsItself }}
---
apiVersion: v1
kind: Service
metadata: {{- include "stowage.metadata" $webhook | nindent 2 }}
spec:
  selector: {{- include "stowage.selector" $webhook | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.webhook.port }}, targetPort: https}
---
{{ include "stowage.disruptionBudget" $webhook }}
{{- end }}
