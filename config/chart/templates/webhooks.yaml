{{- $port := required "the values are those of an older chart; upgrade with --reset-then-reuse-values, not --reuse-values" .Values.webhooks.port | int -}}
{{ include "muster.workload" (list . "webhooks") }}
            - --listen=:{{ $port }}
            {{- if .Values.certManager.enabled }}
            - --cert-dir=/etc/muster/tls
            {{- end }}
          command: [muster-webhooks]
          ports:
            - name: https
              containerPort: {{ $port }}
              {{- if .Values.webhooks.hostNetwork }}
              hostPort: {{ $port }} # which keeps a second replica off the node
              {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop: # keep answering until the Service has stopped sending requests here
              exec: {command: [sleep, "3"]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.certManager.enabled }}
        - name: tls
          secret: # with the keys named, the pod waits until they have been issued
            secretName: muster-webhooks-tls
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "muster.metadata" (list "muster-webhooks" .Release.Namespace) }}
spec:
  selector:
    {{- include "muster.partLabels" "webhooks" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
