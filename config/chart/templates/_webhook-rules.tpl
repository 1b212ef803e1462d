{{/* What the webhook's entries share. */}}

{{- define "muster.workloadRules" -}}
- apiGroups: [""]
  resources: [pods]
  apiVersions: [v1]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  apiVersions: [v1]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [batch]
  resources: [jobs]
  apiVersions: [v1]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  apiVersions: [v1alpha2]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [leaderworkerset.x-k8s.io]
  resources: [leaderworkersets]
  apiVersions: [v1]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [kubeflow.org]
  resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
  apiVersions: [v1, v2beta1]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  apiVersions: [v1alpha1]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [ray.io]
  resources: [rayclusters, rayjobs, rayservices]
  apiVersions: [v1]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [sparkoperator.k8s.io]
  resources: [sparkapplications]
  apiVersions: [v1beta2]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [workload.codeflare.dev]
  resources: [appwrappers]
  apiVersions: [v1beta2]
  operations: [CREATE, UPDATE]
  scope: Namespaced
{{- end }}

{{- define "muster.podUpdates" -}}
# Most pod updates are none of Muster's business.
- name: pod-updates-with-something-to-keep
  expression: >-
    request.resource.resource != 'pods' || request.operation == 'CREATE' ||
    'muster.dev/applied' in oldObject.metadata.?annotations.orValue({}) ||
    'muster.dev/applied' in object.metadata.?annotations.orValue({}) ||
    object.metadata.?labels[?'muster.dev/class'].orValue('') !=
    oldObject.metadata.?labels[?'muster.dev/class'].orValue('') ||
    oldObject.spec.?nodeSelector.orValue({}).exists(key, !(key in object.spec.?nodeSelector.orValue({}))) ||
    'muster.dev/member-of' in object.metadata.?labels.orValue({}) ||
    object.metadata.?annotations.orValue({}).exists(key, key.startsWith('kueue.x-k8s.io/podset-'))
{{- end }}

{{/* An entry for opted-in namespaces, up to its last rule. */}}
{{- define "muster.optedIn" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service: {namespace: {{ quote .Release.Namespace }}, name: muster-webhooks, path: /opted-in}
namespaceSelector:
  matchLabels: {muster.dev/enabled: "true"}
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
rules:
  {{- include "muster.workloadRules" . | nindent 2 }}
  - apiGroups: [batch]
    resources: [cronjobs]
    apiVersions: [v1]
    operations: [CREATE, UPDATE]
    scope: Namespaced
{{- end }}

{{/* A new object; a larger pod; a rollout, whose new pods would be refused; ungating a pod that is not
admitted; or resuming a job that has no queue. */}}
{{- define "muster.couldPassQuota" -}}
request.namespace != 'kube-system' && (
request.operation == 'CREATE' ?
request.resource.resource != 'pods' ||
!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ['DaemonSet', 'Node']) :
request.?subResource.orValue('') != '' ?
request.subResource == 'resize' && 'kueue.x-k8s.io/podset' in object.metadata.?labels.orValue({}) :
request.resource.resource in ['deployments', 'statefulsets'] ?
object.spec.template != oldObject.spec.template :
request.resource.resource == 'leaderworkersets' ?
object.spec.leaderWorkerTemplate != oldObject.spec.leaderWorkerTemplate :
request.resource.resource == 'pods' ?
!('kueue.x-k8s.io/podset' in object.metadata.?labels.orValue({})) &&
oldObject.spec.?schedulingGates.orValue([]).exists(gate,
gate.name in ['kueue.x-k8s.io/admission', 'muster.dev/admission'] &&
!(gate in object.spec.?schedulingGates.orValue([]))) :
request.resource.resource != 'cronjobs' &&
!('kueue.x-k8s.io/queue-name' in object.metadata.?labels.orValue({})) &&
[oldObject, object].map(job, job.?spec.?suspend.orValue(false) ||
job.?spec.?runPolicy.?suspend.orValue(false) ||
job.?spec.?rayClusterConfig.?suspend.orValue(false)) == [true, false])
{{- end }}
