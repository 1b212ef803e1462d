# A Prometheus rule file. It expects the scrape jobs muster-controller and muster-webhooks.
groups:
  - name: muster-health
    rules:
      - alert: MusterNoLeader
        expr: absent(muster_leader{job="muster-controller"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Muster controller leads, so no job in a checked queue starts.
          runbook: docs/runbooks.md#musternoleader
      - alert: MusterWebhookDown
        expr: absent(up{job="muster-webhooks"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Muster webhook answers, so planned pods and new work in opted-in namespaces are refused.
          runbook: docs/runbooks.md#musterwebhookdown
      - alert: MusterWebhookCallsFailing
        # The API server's own metrics. Muster cannot count the calls that never reach it.
        # An object that the webhook itself refuses is counted there too, as no_error.
        expr: |
          sum(rate(apiserver_admission_webhook_fail_open_count{name=~".+muster.dev"}[5m])) > 0
            or sum(rate(apiserver_admission_webhook_rejection_count{name=~".+muster.dev", error_type!="no_error"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The API server's calls to Muster's webhook fail, so new work is refused or gets no queue.
          runbook: docs/runbooks.md#musterwebhookcallsfailing
      - alert: MusterReplicaDown
        expr: up{job=~"muster-controller|muster-webhooks"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} of {{ $labels.job }} is down.
          runbook: docs/runbooks.md#musterreplicadown
      - alert: MusterLeaderFlapping
        expr: sum(increase(muster_leader_changes_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Muster's lead has changed hands more than three times in 30 minutes.
          runbook: docs/runbooks.md#musterleaderflapping
      - alert: MusterCacheStale
        expr: muster_cache_synced == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.instance }} cannot read the kind {{ $labels.kind }}.
          runbook: docs/runbooks.md#mustercachestale
      - alert: MusterWritesFailing
        expr: |
          sum by (kind) (rate(muster_api_writes_total{result="error"}[5m]))
            / sum by (kind) (rate(muster_api_writes_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of Muster's writes of the kind {{ $labels.kind }} fail.
          runbook: docs/runbooks.md#musterwritesfailing
      - alert: MusterInternalErrors
        expr: sum(increase(muster_workload_outcomes_total{outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An object has caused an error in Muster's controller.
          runbook: docs/runbooks.md#musterinternalerrors
      - alert: MusterWebhookErrors
        expr: |
          sum(rate(muster_webhook_request_duration_seconds_count{result="error"}[5m]))
            / sum(rate(muster_webhook_request_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the reviews by Muster's webhook end in an error.
          runbook: docs/runbooks.md#musterwebhookerrors
      - alert: MusterWebhookSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(muster_webhook_request_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Muster's webhook takes over half a second for one request in a hundred.
          runbook: docs/runbooks.md#musterwebhookslow
      - alert: MusterCertificateExpiring
        expr: min(muster_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate of Muster's webhook ends within a week, and has not been renewed.
          runbook: docs/runbooks.md#mustercertificateexpiring
  - name: muster-workloads
    rules:
      - alert: MusterServiceEvicted
        expr: sum by (cause) (increase(muster_evictions_total{class="service"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A service has lost a running pod to an eviction ({{ $labels.cause }}).
          runbook: docs/runbooks.md#musterserviceevicted
      - alert: MusterServiceWaiting
        expr: max(muster_oldest_wait_seconds{class="service"}) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A service has waited over 10 minutes for quota or room.
          runbook: docs/runbooks.md#musterservicewaiting
      - alert: MusterDriverWaiting
        expr: max(muster_driver_wait_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A Spark driver has waited over 5 minutes, to start or for its booked executors.
          runbook: docs/runbooks.md#musterdriverwaiting
      - alert: MusterPodsStuckGated
        expr: |
          max(muster_gated_pods) > 0
            unless sum(rate(muster_api_writes_total{kind="Pod", result="ok"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods of admitted jobs wait behind Muster's gate, and none is being pinned.
          runbook: docs/runbooks.md#musterpodsstuckgated
      - alert: MusterPlansBreaking
        expr: sum(increase(muster_evictions_total{cause="broken_plan"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: More than three gangs were requeued in 30 minutes because their plans broke.
          runbook: docs/runbooks.md#musterplansbreaking
      - alert: MusterBacklog
        expr: max(muster_batch_backlog) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 100 Workloads wait for Muster's solver.
          runbook: docs/runbooks.md#musterbacklog
      - alert: MusterSolverUndecided
        expr: |
          sum(rate(muster_plans_total{verdict="Undecided"}[15m])) / sum(rate(muster_plans_total[15m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of Muster's solves run out of time.
          runbook: docs/runbooks.md#mustersolverundecided
      - alert: MusterFragmented
        expr: |
          max(muster_fragmented_accelerators) / max(muster_free_accelerators) > 0.5
            and max(muster_free_accelerators) >= 16
            and max(muster_waiting_workloads) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Gangs find no room, while most free accelerators are on partly used nodes.
          runbook: docs/runbooks.md#musterfragmented
      - alert: MusterParkedForRoom
        # Kueue's pending counts leave out parked Workloads, so no alert on those sees them.
        expr: max by (cluster_queue) (muster_parked_workloads{reason="room"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: For 30 minutes, ClusterQueue {{ $labels.cluster_queue }} has had Workloads parked for lack of room.
          runbook: docs/runbooks.md#musterparkedforroom
      - alert: MusterQueueBlocked
        expr: |
          max by (cluster_queue) (muster_parked_workloads{reason="order"}) > 0
            and max by (cluster_queue) (muster_parked_workloads{reason="room"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: For 30 minutes, a gang with no room has held up the StrictFIFO ClusterQueue {{ $labels.cluster_queue }}.
          runbook: docs/runbooks.md#musterqueueblocked
