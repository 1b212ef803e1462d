{{- if has "muster" (list .Values.controller.priorityClassName .Values.webhooks.priorityClassName) -}}
# The highest value that a class may have, short of the system's own, which GKE allows only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "muster.metadata" (list "muster") }}
value: 1000000000
description: Muster's own pods. No job in its queues starts without them, so none may preempt them.
{{- end }}
