# Whoever may see a namespace's Workloads may see why they wait.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.metadata" (list "muster-placement-viewer") }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
    rbac.kueue.x-k8s.io/batch-admin: "true"
rules:
  - apiGroups: [muster.dev]
    resources: [placements, refusals]
    verbs: [get, list, watch]
