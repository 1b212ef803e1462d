{{- /* Templates, and not the chart's crds/ folder, which Helm neither upgrades nor removes. */}}
{{- $metadata := print "\nmetadata:\n  labels:" (include "muster.partLabels" "crds" | nindent 4) "\n" }}
{{- if .Values.keepCRDs }}
{{- $metadata = print $metadata "  annotations:\n    helm.sh/resource-policy: keep\n" }}
{{- end }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ $.Files.Get $path | replace "\nmetadata:\n" $metadata }}
{{- end }}
