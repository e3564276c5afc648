# For the jobs bulkhead-server and bulkhead-worker of one deployment. Every server reports the
# gauges that are read from the database, so those are aggregated with max.
groups:
  - name: bulkhead-servers
    rules:
      - alert: BulkheadNoServer
        expr: absent(up{job="bulkhead-server"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No server answers.
          description: Workers freeze their sandboxes when their leases run out.
      - alert: BulkheadProcessDown
        expr: up{job=~"bulkhead-(server|worker)"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} at {{ $labels.instance }} does not answer.'
          description: Read its log.
      - alert: BulkheadDatabaseUnreachable
        expr: bulkhead_dependency_up{service="database"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot reach the database.'
          description: It answers no call and renews no lease.
      - alert: BulkheadServiceUnreachable
        expr: min by (service) (bulkhead_dependency_up{service!="database"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A server cannot reach {{ $labels.service }}.
          description: Without S3, large output and artifacts fail. Without Redis, nothing is lost.
      - alert: BulkheadAPIErrors
        expr: sum(rate(bulkhead_api_requests_total{status=~"5.."}[5m])) / sum(rate(bulkhead_api_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: More than 5% of API calls fail.
          description: The dashboard shows which operations.
      - alert: BulkheadPeersUnreachable
        expr: sum(rate(bulkhead_peer_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Servers cannot reach each other.
          description: Check peers.advertise, and the network between them.
      - alert: BulkheadJobFailing
        expr: sum by (task) (rate(bulkhead_job_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The background job "{{ $labels.task }}" keeps failing.
          description: The log has its error.
  - name: bulkhead-oversight
    rules:
      - alert: BulkheadKillUnconfirmed
        expr: max(bulkhead_kills_unconfirmed) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A worker has not confirmed a kill.
          description: The kill's receipt names it. Run `bulkhead worker halt` on its machine.
      - alert: BulkheadEvidenceNotWritten
        expr: bulkhead_evidence_late_records > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} holds records that it cannot write.'
          description: They are only in its memory. Mend the database before you restart it.
      - alert: BulkheadEvidenceBacklog
        expr: max(bulkhead_evidence_unsequenced_batches) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Records are written faster than they are sequenced.
          description: Until then, no checkpoint covers them.
  - name: bulkhead-workers
    rules:
      - alert: BulkheadWorkerSilent
        expr: max by (pool) (bulkhead_workers{state="silent"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker of the pool {{ $labels.pool }} is silent.
          description: '`bulkhead worker ls` names it. Revoke it if it is gone for good.'
      - alert: BulkheadWorkerLeaseLost
        expr: bulkhead_worker_lease_held == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has no lease.'
          description: Its sandboxes are frozen. Check its way to the servers.
      - alert: BulkheadWorkerDiskLow
        expr: bulkhead_worker_disk_low == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is short of disk.'
          description: It is under worker.min_free_disk_mib, and ends sessions to get back above it.
      - alert: BulkheadPoolHasNoWorker
        expr: max by (pool) (bulkhead_pool_capacity{resource="sessions"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pool {{ $labels.pool }} has no active worker.
          description: No session can start there.
      - alert: BulkheadPoolNearlyFull
        expr: max by (pool, resource) (bulkhead_pool_reserved) / (max by (pool, resource) (bulkhead_pool_capacity) > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} has reserved more than 90% of its {{ $labels.resource }}.
          description: Add workers.
      - alert: BulkheadQueueSlow
        expr: max(bulkhead_queue_oldest_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sessions wait in the queue for more than five minutes.
          description: They wait for room in a pool, or for their tenant's quota.
      - alert: BulkheadSessionsFailing
        expr: sum by (reason) (increase(bulkhead_sessions_ended_total{reason=~"crashed|start_failed|worker_lost"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Sessions are ending as {{ $labels.reason }}.
          description: Read the workers' logs.
      - alert: BulkheadStartsSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(bulkhead_session_start_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of sessions take over ten seconds to start.
          description: Workers may be short of CPU.
