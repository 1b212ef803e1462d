{{/* What the two parts share: the disruption budget, and the Deployment up to its container's arguments.
It takes the root and the part. */}}
{{- define "muster.workload" -}}
{{- $root := first . }}
{{- $part := last . }}
{{- $name := print "muster-" $part }}
{{- $values := index $root.Values $part -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "muster.metadata" (list $name $root.Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "muster.partLabels" $part | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "muster.metadata" (list $name $root.Release.Namespace) }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    type: RollingUpdate
    {{- if $values.hostNetwork }}
    # A new pod may have no node but the one whose port an old pod holds.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "muster.partLabels" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.partLabels" $part | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext: # the user is the image's, or the one that the cluster assigns
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- $given := pick $values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- range $field, $value := set $given "imagePullSecrets" $root.Values.imagePullSecrets }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash] # or a rollout can leave both replicas on one node
          labelSelector:
            matchLabels:
              {{- include "muster.partLabels" $part | nindent 14 }}
      containers:
        - name: {{ $part }}
          {{- with $root.Values.image }}
          image: {{ print .repository ":" (.tag | default $root.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - --log-level={{ $root.Values.logLevel }}
            - --kueue-config={{ $root.Values.kueueConfig }}
            {{- if $root.Values.shadow }}
            - --shadow
            {{- end }}
{{- end }}
