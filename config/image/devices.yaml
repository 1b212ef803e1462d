# For check.py: only one node has a device that the selector, which uses each of CEL's extensions, accepts.
apiVersion: v1
kind: NodeList
items:
  - {metadata: {name: small}, status: &room {allocatable: {cpu: 8, memory: 32Gi}}}
  - {metadata: {name: large}, status: *room}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSliceList
items:
  - metadata: {name: small}
    spec:
      driver: gpu.example.com
      nodeName: small
      pool: {name: small, generation: 1, resourceSliceCount: 1}
      devices: [{name: gpu, attributes: {model: {string: T4}}}]
  - metadata: {name: large}
    spec:
      driver: gpu.example.com
      nodeName: large
      pool: {name: large, generation: 1, resourceSliceCount: 1}
      devices: [{name: gpu, attributes: {model: {string: H100}}}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: h100}
spec:
  selectors:
    - cel:
        expression: cel.bind(own, device.attributes['gpu.example.com'], own.?model.orValue('').lowerAscii() == 'h100')
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: h100}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: h100}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: h100}]
      containers: [{name: main, image: example.com/train, resources: {claims: [{name: gpu}]}}]
