{{- if .Values.protectDevices.enabled }}
{{ include "stowage.policy" (list $ "protect-devices" (include "stowage.policy.newPods" $)) }}
{{- end }}
