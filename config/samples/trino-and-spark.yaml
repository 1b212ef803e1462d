# Five teams share a cluster. Each runs Trino and Spark in its one namespace, and nobody names a queue.
#
# It expects 200 nodes of 16 CPU and 64Gi, labelled example.com/pool=analytics. The quotas add up to seven
# eighths of that, so that a team which takes its quota back also finds nodes.
#
# Spark borrows what other teams leave idle, and gives way to Trino. Kueue takes quota back only from a team
# that borrows, lowest priority first. A ResourceQuota keeps Trino within its team's share, so it is never hit.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: analytics
spec:
  controllerName: muster.dev/placement
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: analytics
spec:
  nodeLabels: {example.com/pool: analytics}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: analytics
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: analytics-trino
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: analytics-batch
value: 100
preemptionPolicy: Never
---
apiVersion: muster.dev/v1alpha1
kind: QueuePolicy
metadata:
  name: analytics
spec:
  rules:
    - name: trino
      match:
        namespaceSelector: {matchLabels: {example.com/department: analytics}}
        frameworks: [trino]
      set: {localQueue: analytics, podPriorityClass: analytics-trino}
    - name: spark-and-other-batch
      match:
        namespaceSelector: {matchLabels: {example.com/department: analytics}}
        classes: [batch]
      set:
        localQueue: analytics
        podPriorityClass: analytics-batch
        redirectSchedulers: [kubenexus-scheduler, scheduler-plugins-scheduler, volcano, yunikorn]
---
# The rest is the same for each team.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels: {muster.dev/enabled: "true", example.com/department: analytics}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: analytics-team-a}
spec:
  cohortName: analytics
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-a}}
  admissionChecksStrategy: {admissionChecks: [{name: analytics}]}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: analytics
          resources: [{name: cpu, nominalQuota: 560}, {name: memory, nominalQuota: 2240Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: analytics, namespace: team-a}
spec: {clusterQueue: analytics-team-a}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: trino, namespace: team-a}
spec:
  hard: {requests.cpu: 560, requests.memory: 2240Gi}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [analytics-trino]}]
---
# Pods that wait count too, so this is well above what can run.
apiVersion: v1
kind: ResourceQuota
metadata: {name: everything, namespace: team-a}
spec:
  hard: {requests.cpu: 6400, requests.memory: 25Ti, pods: 5000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: trino, namespace: team-a}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: trino}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-b
  labels: {muster.dev/enabled: "true", example.com/department: analytics}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: analytics-team-b}
spec:
  cohortName: analytics
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-b}}
  admissionChecksStrategy: {admissionChecks: [{name: analytics}]}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: analytics
          resources: [{name: cpu, nominalQuota: 560}, {name: memory, nominalQuota: 2240Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: analytics, namespace: team-b}
spec: {clusterQueue: analytics-team-b}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: trino, namespace: team-b}
spec:
  hard: {requests.cpu: 560, requests.memory: 2240Gi}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [analytics-trino]}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: everything, namespace: team-b}
spec:
  hard: {requests.cpu: 6400, requests.memory: 25Ti, pods: 5000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: trino, namespace: team-b}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: trino}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-c
  labels: {muster.dev/enabled: "true", example.com/department: analytics}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: analytics-team-c}
spec:
  cohortName: analytics
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-c}}
  admissionChecksStrategy: {admissionChecks: [{name: analytics}]}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: analytics
          resources: [{name: cpu, nominalQuota: 560}, {name: memory, nominalQuota: 2240Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: analytics, namespace: team-c}
spec: {clusterQueue: analytics-team-c}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: trino, namespace: team-c}
spec:
  hard: {requests.cpu: 560, requests.memory: 2240Gi}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [analytics-trino]}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: everything, namespace: team-c}
spec:
  hard: {requests.cpu: 6400, requests.memory: 25Ti, pods: 5000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: trino, namespace: team-c}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: trino}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-d
  labels: {muster.dev/enabled: "true", example.com/department: analytics}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: analytics-team-d}
spec:
  cohortName: analytics
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-d}}
  admissionChecksStrategy: {admissionChecks: [{name: analytics}]}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: analytics
          resources: [{name: cpu, nominalQuota: 560}, {name: memory, nominalQuota: 2240Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: analytics, namespace: team-d}
spec: {clusterQueue: analytics-team-d}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: trino, namespace: team-d}
spec:
  hard: {requests.cpu: 560, requests.memory: 2240Gi}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [analytics-trino]}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: everything, namespace: team-d}
spec:
  hard: {requests.cpu: 6400, requests.memory: 25Ti, pods: 5000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: trino, namespace: team-d}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: trino}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-e
  labels: {muster.dev/enabled: "true", example.com/department: analytics}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: analytics-team-e}
spec:
  cohortName: analytics
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-e}}
  admissionChecksStrategy: {admissionChecks: [{name: analytics}]}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: analytics
          resources: [{name: cpu, nominalQuota: 560}, {name: memory, nominalQuota: 2240Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: analytics, namespace: team-e}
spec: {clusterQueue: analytics-team-e}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: trino, namespace: team-e}
spec:
  hard: {requests.cpu: 560, requests.memory: 2240Gi}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [analytics-trino]}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: everything, namespace: team-e}
spec:
  hard: {requests.cpu: 6400, requests.memory: 25Ti, pods: 5000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: trino, namespace: team-e}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: trino}}
