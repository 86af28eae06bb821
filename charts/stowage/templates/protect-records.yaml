{{- if .Values.protectRecords.enabled }}
{{- $spec := (include "stowage.shipped" (list $ "protect-records.yaml") | fromJsonArray | first).spec }}

{{- $groups := list "system:masters" "system:nodes" }}
{{- range .Values.protectRecords.exemptNamespaces }}
  {{- $groups = append $groups (print "system:serviceaccounts:" .) }}
{{- end }}
{{- $scheduler := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "stowage.name" (list $ "scheduler")) }}
{{- range $condition := $spec.matchConditions }}
  {{- if eq $condition.name "not-the-platform" }}
    {{- $form := "request.userInfo.username != %q && !request.userInfo.groups.exists(group, group in %s)" }}
    {{- $_ := set $condition "expression" (printf $form $scheduler (toJson $groups)) }}
  {{- end }}
{{- end }}

{{- $ownKeys := list }}
{{- range include "stowage.ownProfiles" $ | fromJsonArray }}
  {{- $ownKeys = concat $ownKeys (pick (.record | default dict) "allocated" "toAllocate" "placements" | values) }}
{{- end }}
{{- range $variable := $spec.variables }}
  {{- if and $ownKeys (eq $variable.name "protected") }}
    {{- $more := print "|" (include "stowage.anyOf" $ownKeys) | quote }}
    {{- $_ := set $variable "expression" (print $variable.expression " + " $more) }}
  {{- end }}
{{- end }}
{{ include "stowage.policy" (list $ "protect-records" (toYaml $spec)) }}
{{- end }}
