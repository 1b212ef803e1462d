# A CPU team and a GPU team share a cluster, and nobody names a queue.
#
# It expects nodes labelled example.com/pool=cpu or gpu, the GPU nodes tainted nvidia.com/gpu:NoSchedule,
# and users in the groups cpu-team, gpu-team and batch-admins.
apiVersion: v1
kind: Namespace
metadata:
  name: cpu-team
  labels: {muster.dev/enabled: "true"}
---
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-team
  labels: {muster.dev/enabled: "true"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: teams-placement
spec:
  controllerName: muster.dev/placement
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: cpu-pool
spec:
  nodeLabels: {example.com/pool: cpu}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu-pool
spec:
  nodeLabels: {example.com/pool: gpu}
  # Only workloads that tolerate this get the flavor, and only the rule for GPU jobs adds the toleration.
  nodeTaints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: cpu-team
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: cpu-team}
  admissionChecksStrategy:
    admissionChecks: [{name: teams-placement}]
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: cpu-pool
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 256Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpu-team
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: gpu-team}
  admissionChecksStrategy:
    admissionChecks: [{name: teams-placement}]
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: cpu-pool
          resources:
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
            - {name: nvidia.com/gpu, nominalQuota: 0}
        - name: gpu-pool
          resources:
            - {name: cpu, nominalQuota: 128}
            - {name: memory, nominalQuota: 1Ti}
            - {name: nvidia.com/gpu, nominalQuota: 16}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: cpu-jobs
value: 50
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: gpu-jobs
value: 100
---
apiVersion: muster.dev/v1alpha1
kind: QueuePolicy
metadata:
  name: teams
spec:
  rules:
    - name: gpu-jobs
      match: {namespaces: [gpu-team], gpu: true}
      set:
        localQueue: gpu-team
        workloadPriorityClass: gpu-jobs
        maximumExecutionTimeSeconds: 86400
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      createLocalQueue: {clusterQueue: gpu-team}
    - name: gpu-team-others
      match: {namespaces: [gpu-team]}
      set: {localQueue: gpu-team, workloadPriorityClass: cpu-jobs, maximumExecutionTimeSeconds: 3600}
    - name: cpu-jobs
      match: {namespaces: [cpu-team]}
      set: {localQueue: cpu-team, workloadPriorityClass: cpu-jobs, maximumExecutionTimeSeconds: 3600}
      createLocalQueue: {clusterQueue: cpu-team}
---
# Bound in one namespace: run jobs there, and see why they wait.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-batch-user
rules:
  - apiGroups: [batch, jobset.x-k8s.io]
    resources: [cronjobs, jobs, jobsets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events, pods, pods/log]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io, muster.dev]
    resources: [localqueues, placements, refusals, workloads]
    verbs: [get, list, watch]
---
# Bound cluster-wide: set quotas and policies, and see or stop any team's jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-batch-admin
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, workloadpriorityclasses, workloads]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [muster.dev]
    resources: [placementpolicies, queuepolicies, refusals]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [batch, jobset.x-k8s.io]
    resources: [cronjobs, jobs, jobsets]
    verbs: [get, list, watch, delete]
  - apiGroups: ["", muster.dev]
    resources: [events, namespaces, nodes, placements, pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: batch-users
  namespace: cpu-team
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-batch-user}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: cpu-team}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: batch-users
  namespace: gpu-team
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-batch-user}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: gpu-team}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-batch-admins
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-batch-admin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: batch-admins}
