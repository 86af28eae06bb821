{{- range $role := include "stowage.shipped" (list $ "tenant-rbac.yaml") | fromJsonArray }}
{{- $component := list $ (trimPrefix "stowage-" $role.metadata.name) }}
{{- $labels := merge $role.metadata.labels (include "stowage.labels" $component | fromYaml) }}
{{- $_ := set $role "metadata" (dict "name" (include "stowage.name" $component) "labels" $labels) }}
---
{{ toYaml $role }}
{{- end }}
