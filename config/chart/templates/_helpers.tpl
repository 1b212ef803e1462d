{{/* Names are fixed: a cluster has one Muster, and `muster doctor` and `muster uninstall` look for them. */}}

{{- define "muster.labels" -}}
app.kubernetes.io/name: muster
{{- end }}

{{/* Takes the part: controller, webhooks or crds. */}}
{{- define "muster.partLabels" -}}
{{ include "muster.labels" . }}
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the name and, for a namespaced object, the namespace. */}}
{{- define "muster.metadata" -}}
metadata:
  name: {{ first . }}
  {{- range rest . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "muster.labels" . | nindent 4 }}
{{- end }}

{{/* Takes the root, the name of both role and ServiceAccount and, for a Role, its namespace. */}}
{{- define "muster.binding" -}}
{{- $kind := ternary "Role" "ClusterRole" (eq (len .) 3) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "muster.metadata" (rest .) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: {{ index . 1 }}
    namespace: {{ quote (first .).Release.Namespace }}
{{- end }}
