{{/* What the three components' pods have in common. */}}

{{- define "stowage.pod.metadata" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
{{- /* HAMi's webhook must not come between our own pods and their start. */ -}}
{{- $exempt := dict "hami.io/webhook" "ignore" -}}
labels: {{- merge $exempt (include "stowage.labels" . | fromYaml) $own.podLabels | toYaml | nindent 2 }}
{{- /* Settings are read once, so a change must replace the pods. */}}
{{- $checksum := dict "stowage.dev/settings-checksum" (print (include "stowage.settings" $) (toJson $own.nodeConfig) | sha256sum) }}
annotations: {{- merge $checksum $own.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "stowage.pod.spec" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
serviceAccountName: {{ include "stowage.name" . }}
enableServiceLinks: false
{{- if $own.hostNetwork }}
hostNetwork: true
{{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $own.podSecurityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- with get $own $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- if and $own.replicas (not $own.affinity) }}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "stowage.selector" . | nindent 14 }}
{{- end }}
{{- end }}

{{- define "stowage.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "set image.repository to an image that you built with `cargo xtask image`" $image.repository -}}
{{- $tag := $image.tag | default .Chart.AppVersion -}}
{{- $image.digest | empty | ternary (print $repository ":" $tag) (print $repository "@" $image.digest) | quote -}}
{{- end }}

{{- define "stowage.container" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
name: {{ last . }}
image: {{ include "stowage.image" $ }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
command: [stowage, {{ last . }}]
{{- /* A fault in the settings then shows in `kubectl describe`. */}}
terminationMessagePolicy: FallbackToLogsOnError
{{- with $own.resources }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.securityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The arguments that follow a component's own. */}}
{{- define "stowage.args" -}}
{{- $ := first . -}}
- --log-level={{ $.Values.logLevel }}
{{- if (get $.Values (last .)).monitorEnabled }}
- --metrics-token-file=/etc/stowage/metrics/token
{{- end }}
{{- range $file, $_ := include "stowage.settings" $ | fromJson }}
- --{{ eq $file "config.yaml" | ternary "config" "profile" }}=/etc/stowage/settings/{{ $file }}
{{- end }}
{{- with (get $.Values (last .)).extraArgs }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "stowage.volumeMounts" -}}
- {name: settings, mountPath: /etc/stowage/settings, readOnly: true}
{{- if (get (first .).Values (last .)).monitorEnabled }}
- {name: metrics-token, mountPath: /etc/stowage/metrics, readOnly: true}
{{- end }}
{{- with (get (first .).Values (last .)).extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "stowage.volumes" -}}
- name: settings
  configMap: {name: {{ include "stowage.name" (list (first .) "settings") }}}
{{- if (get (first .).Values (last .)).monitorEnabled }}
- name: metrics-token
  secret: {secretName: {{ include "stowage.name" (list (first .) "metrics") }}, optional: true}
{{- end }}
{{- with (get (first .).Values (last .)).extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The value of a flag that says where a component listens. */}}
{{- define "stowage.address" -}}
{{- $host := (first .).Values.listenAddress -}}
{{ contains ":" $host | ternary (print "[" $host "]") $host }}:{{ include "stowage.containerPort" . }}
{{- end }}

{{- define "stowage.containerPort" -}}
{{- $own := get (first .).Values (last .) -}}
{{- $isBehindFirewall := and (eq (last .) "webhook") (include "stowage.isGke" (first .)) (not $own.hostNetwork) -}}
{{- if and $isBehindFirewall (eq (int $own.port) 9443) }}10250{{ else }}{{ $own.port }}{{ end -}}
{{- end }}

{{- define "stowage.isGke" -}}
{{- if contains "-gke." .Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end }}

{{/* Given (list PORT SCHEME). */}}
{{- define "stowage.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: {{ first . }}, scheme: {{ last . }}}
  periodSeconds: 10
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: {{ first . }}, scheme: {{ last . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}
