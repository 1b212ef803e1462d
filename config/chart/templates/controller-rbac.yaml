apiVersion: v1
kind: ServiceAccount
{{ include "muster.metadata" (list "muster-controller" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.metadata" (list "muster-controller") }}
rules:
  # What a plan is made from.
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [get, list, watch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, cohorts, resourceflavors, topologies, workloads]
    verbs: [get, list, watch]
  - apiGroups: [muster.dev]
    resources: [placementpolicies]
    verbs: [get, list, watch]
  # How Kueue counts resources and shares quota.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ base .Values.kueueConfig | quote }}]
    verbs: [get]
  {{- if has "*" .Values.sparkNamespaces }}
  # The settings of a Spark driver that waits. Their names are random, so sparkNamespaces narrows this instead.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  {{- end }}
  # kopf learns from these which kinds are served.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # Pinning a pod and lifting its gate.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Answering as an admission check.
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, workloads/status]
    verbs: [patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [muster.dev]
    resources: [placements, refusals]
    verbs: [get, list, watch, create, update, patch, delete]
  # Partial admission: lowering the parallelism of a suspended Job, and stopping one that Kueue cannot.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, patch]
  # Parking Workloads, and deleting one whose eviction has stalled.
  # For pod groups, making their Workloads and deleting their pods on eviction.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch]
  # Following orders for nodes. They are written under the Role below.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  # What Karpenter can add.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # Nominating a service replica to its node, and a pod to the node on which a placeholder makes way for it.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Checking policies, and creating the LocalQueues that QueuePolicies ask for.
  - apiGroups: [muster.dev]
    resources: [queuepolicies]
    verbs: [get, list, watch]
  - apiGroups: [muster.dev]
    resources: [placementpolicies/status, queuepolicies/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, localqueues, workloadpriorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [create]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
---
{{ include "muster.binding" (list . "muster-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "muster.metadata" (list "muster-controller" .Release.Namespace) }}
rules:
  # Electing the leader. A right to create cannot be narrowed to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [muster-controller]
    verbs: [get, watch, update]
---
{{ include "muster.binding" (list . "muster-controller" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "muster.metadata" (list "muster-controller" "muster-placeholders") }}
rules:
  - apiGroups: [""]
    resources: [pods, podtemplates]
    verbs: [create, delete]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create, delete]
  # Karpenter says in an event that it has no node for a pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
{{ include "muster.binding" (list . "muster-controller" "muster-placeholders") }}
{{- range without .Values.sparkNamespaces "*" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "muster.metadata" (list "muster-spark-settings" .) }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "muster.metadata" (list "muster-spark-settings" .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-spark-settings}
subjects:
  - {kind: ServiceAccount, name: muster-controller, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
