apiVersion: v1
kind: ServiceAccount
{{ include "muster.metadata" (list "muster-webhooks" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.metadata" (list "muster-webhooks") }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, localqueues, resourceflavors, workloadpriorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  # Which kinds and namespaces Kueue manages.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ base .Values.kueueConfig | quote }}]
    verbs: [get]
  - apiGroups: [muster.dev]
    resources: [queuepolicies]
    verbs: [get, list, watch]
  # Whether a new pod's owners have a queue.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  {{- range include "muster.workloadRules" . | fromYamlArray }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    verbs: [get]
  {{- end }}
  # Whether a claim is for a GPU.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates]
    verbs: [get]
  # How many roles this version of Kueue takes.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [workloads.kueue.x-k8s.io]
    verbs: [get]
  # In shadow mode, which groups of pods Muster had taken on before. Their later pods still join them.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if not .Values.certManager.enabled }}
  # Keeping the caBundle right.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [00-muster]
    verbs: [get, update]
  {{- end }}
---
{{ include "muster.binding" (list . "muster-webhooks") }}
{{- if not .Values.certManager.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "muster.metadata" (list "muster-webhooks" .Release.Namespace) }}
rules:
  # Its own key pair. A deleted Secret is made again by server-side apply, which needs no wider right.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [muster-webhooks-tls]
    verbs: [get, create, patch, update]
---
{{ include "muster.binding" (list . "muster-webhooks" .Release.Namespace) }}
{{- end }}
