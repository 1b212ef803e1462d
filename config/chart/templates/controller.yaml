{{ include "muster.workload" (list . "controller") }}
            - --listen=:8080
          command: [muster, controller]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe: # a standby is ready too, so a rollout never waits for the Lease
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
# Only the holder of this Lease books room: two could promise the same room twice.
# It is listed here so that it goes when Muster is uninstalled.
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "muster.metadata" (list "muster-controller" .Release.Namespace) }}
