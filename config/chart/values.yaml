# docs/reference/chart.md describes each value. values.schema.json refuses any other.

image:
  repository: muster
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Plan and report, but change no placement.
shadow: false
logLevel: info
# The ConfigMap with Kueue's configuration, as NAMESPACE/NAME.
kueueConfig: kueue-system/kueue-manager-config
# Where the controller may get ConfigMaps, to read the settings of Spark's drivers. "*" is everywhere.
sparkNamespaces: ["*"]
# Leave the CRDs, and so all policies and Placements, when the release is uninstalled.
keepCRDs: true

controller:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 1280Mi} # for 5,000 nodes and 150,000 pods
  priorityClassName: muster
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

webhooks:
  replicas: 2
  # Fail refuses workloads in opted-in namespaces while no replica answers. Ignore lets them pass unchanged.
  failurePolicy: Fail
  # For an API server that cannot reach the pod network. Each replica then needs a node of its own.
  hostNetwork: false
  port: 9443
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: muster
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

certManager:
  # Let cert-manager issue the webhook's certificate. Otherwise the webhook does so itself.
  enabled: false

monitoring:
  podMonitors: false
  rules: false
  dashboard: false
  # For the three above, so that Prometheus and Grafana select them.
  labels: {}
