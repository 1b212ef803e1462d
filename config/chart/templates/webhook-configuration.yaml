{{- $namespace := quote .Release.Namespace -}}
# The API server calls configurations in name order, and Kueue's should see the queue label.
# No entry states a caBundle, so that applying this again keeps the one that has been filled in.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "muster.metadata" (list "00-muster") }}
  {{- if .Values.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/muster-webhooks
  {{- end }}
webhooks:
  # Class, queue and defaults, in namespaces that opted in. Muster's own pods never wait for Muster.
  # This entry gets all that could start a pod outside quota. Shadow mode must hold up nothing.
  - name: opted-in.muster.dev
    failurePolicy: {{ ternary "Ignore" .Values.webhooks.failurePolicy .Values.shadow }}
    timeoutSeconds: 10
    {{- include "muster.optedIn" . | nindent 4 }}
      - apiGroups: [""]
        resources: [pods/resize]
        apiVersions: [v1]
        operations: [UPDATE]
        scope: Namespaced
    matchConditions:
      - name: could-pass-the-quota
        expression: >-
          {{- include "muster.couldPassQuota" . | nindent 10 }}

  # The rest, which goes on while Muster is down: deleting, scaling, other updates, and the nodes' own pods.
  - name: opted-in-running.muster.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    {{- include "muster.optedIn" . | nindent 4 }}
      - apiGroups: [apps]
        resources: [statefulsets/scale]
        apiVersions: [v1]
        operations: [UPDATE]
        scope: Namespaced
    matchConditions:
      {{- include "muster.podUpdates" . | nindent 6 }}
      - name: cannot-pass-the-quota
        expression: >-
          !({{ include "muster.couldPassQuota" . | indent 10 | trim }})

  # Only the first entry puts this label on pods. This one is called again after Kueue's webhook, and takes
  # Kueue's gate off them: otherwise each would be queued twice.
  - name: group-member.muster.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    clientConfig:
      service: {namespace: {{ $namespace }}, name: muster-webhooks, path: /group-member}
    namespaceSelector:
      matchLabels: {muster.dev/enabled: "true"}
    objectSelector:
      matchExpressions:
        - {key: muster.dev/member-of, operator: Exists}
    rules:
      - apiGroups: [""]
        resources: [pods]
        apiVersions: [v1]
        operations: [CREATE]
        scope: Namespaced

  # Kueue leaves part of a SparkApplication's requests out of its Workload. While Muster is down, it tries again.
  - name: spark-workload.muster.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {namespace: {{ $namespace }}, name: muster-webhooks, path: /spark-workload}
    namespaceSelector:
      matchLabels: {muster.dev/enabled: "true"}
    rules:
      - apiGroups: [kueue.x-k8s.io]
        resources: [workloads]
        apiVersions: [v1beta2]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: new-pod-sets-that-state-their-requests
        expression: >-
          object.spec.podSets.exists(set,
          'muster.dev/pod-requests' in set.template.?metadata.?annotations.orValue({})) &&
          (request.operation == 'CREATE' || object.spec.podSets != oldObject.spec.podSets)

  # A Workload that could make Kueue evict is parked until the controller has looked. Only in a namespace that
  # has opted in does it wait for the webhook.
  {{- range $optedIn := list true false }}
  - name: {{ ternary "parking" "parking-elsewhere" $optedIn }}.muster.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ ternary $.Values.webhooks.failurePolicy "Ignore" (and $optedIn (not $.Values.shadow)) }}
    timeoutSeconds: {{ ternary 5 2 $optedIn }}
    clientConfig:
      service: {namespace: {{ $namespace }}, name: muster-webhooks, path: /parking}
    namespaceSelector:
      matchExpressions:
        - {key: muster.dev/enabled, operator: {{ ternary "In" "NotIn" $optedIn }}, values: ["true"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ $namespace }}]}
    rules:
      - apiGroups: [kueue.x-k8s.io]
        resources: [workloads]
        apiVersions: [v1beta2]
        operations: [CREATE]
        scope: Namespaced
  {{- end }}

  # The same for a Workload that is resumed or edited. And a user's pause of a parked one changes no field.
  - name: parking-updates.muster.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {namespace: {{ $namespace }}, name: muster-webhooks, path: /parking}
    rules:
      - apiGroups: [kueue.x-k8s.io]
        resources: [workloads]
        apiVersions: [v1beta2]
        operations: [UPDATE]
        scope: Namespaced
    matchConditions:
      - name: paused-resumed-or-edited
        expression: >-
          'muster.dev/parked' in oldObject.metadata.?labels.orValue({}) ?
          'muster.dev/parked' in object.metadata.?labels.orValue({}) && (object.spec.?active.orValue(true) ||
          !request.userInfo.username.startsWith('system:') ||
          request.?options.?fieldManager.orValue('') == 'kubectl-patch') :
          object.spec.?active.orValue(true) && (!oldObject.spec.?active.orValue(true) ||
          object.spec.?priority != oldObject.spec.?priority || object.spec.?queueName != oldObject.spec.?queueName ||
          object.spec.podSets != oldObject.spec.podSets)

  # Elsewhere, an object is changed only if it names a queue that Muster checks, and is never held up.
  - name: named-queue.muster.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {namespace: {{ $namespace }}, name: muster-webhooks, path: /named-queue}
    namespaceSelector:
      matchExpressions:
        - {key: muster.dev/enabled, operator: NotIn, values: ["true"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ $namespace }}]}
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}
    rules:
      {{- include "muster.workloadRules" . | nindent 6 }}
    matchConditions:
      {{- include "muster.podUpdates" . | nindent 6 }}

  # Only the controller's plans put this label on pods. While Muster is down, such a pod goes by its plan's
  # nodeSelector alone. That cannot keep a required topology, so a pod with one is refused and made again.
  {{- range $required := list false true }}
  - name: {{ ternary "pin" "pin-preferred" $required }}.muster.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ ternary "Fail" "Ignore" $required }}
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: {{ $namespace }}, name: muster-webhooks, path: /pin}
    objectSelector:
      matchLabels: {muster.dev/pin: "true"}
    rules:
      - apiGroups: [""]
        resources: [pods]
        apiVersions: [v1]
        operations: [CREATE]
        scope: Namespaced
    matchConditions:
      - name: not-gated-by-the-first-entry
        expression: "!object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'muster.dev/placement')"
      - name: {{ ternary "requires-a-topology" "requires-no-topology" $required }}
        expression: >-
          object.metadata.?annotations.orValue({}).exists(key, key.contains('required-topology')) == {{ $required }}
  {{- end }}
