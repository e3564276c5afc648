# For `promtool test rules`. Each alert is quiet through a near miss, and then fires. A value is a minute.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="bulkhead-server", instance="a"}', values: 0x40}
      - {series: 'up{job="bulkhead-server", instance="b"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: BulkheadNoServer, eval_time: 10m}
      - alertname: BulkheadNoServer
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No server answers.
              description: Workers freeze their sandboxes when their leases run out.
  - interval: 1m
    input_series:
      - {series: 'up{job="bulkhead-worker", instance="w"}', values: 1x10 0x30}
      - {series: 'up{job="other", instance="x"}', values: 0x40}
    alert_rule_test:
      - {alertname: BulkheadProcessDown, eval_time: 14m}
      - alertname: BulkheadProcessDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: bulkhead-worker, instance: w}
            exp_annotations:
              summary: bulkhead-worker at w does not answer.
              description: Read its log.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_dependency_up{service="database", instance="a"}', values: 1x10 0x30}
      - {series: 'bulkhead_dependency_up{service="database", instance="b"}', values: 1x40}
    alert_rule_test:
      - {alertname: BulkheadDatabaseUnreachable, eval_time: 10m}
      - alertname: BulkheadDatabaseUnreachable
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, service: database, instance: a}
            exp_annotations:
              summary: a cannot reach the database.
              description: It answers no call and renews no lease.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_dependency_up{service="s3", instance="a"}', values: 1x10 0x30}
      - {series: 'bulkhead_dependency_up{service="s3", instance="b"}', values: 1x40}
      - {series: 'bulkhead_dependency_up{service="database", instance="a"}', values: 0x40}
    alert_rule_test:
      - {alertname: BulkheadServiceUnreachable, eval_time: 14m}
      - alertname: BulkheadServiceUnreachable
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, service: s3}
            exp_annotations:
              summary: A server cannot reach s3.
              description: Without S3, large output and artifacts fail. Without Redis, nothing is lost.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_api_requests_total{status="200"}', values: 0+100x40}
      - {series: 'bulkhead_api_requests_total{status="429"}', values: 0+100x40}
      - {series: 'bulkhead_api_requests_total{status="500"}', values: 0+5x20 200+100x19}
    alert_rule_test:
      - {alertname: BulkheadAPIErrors, eval_time: 20m}
      - alertname: BulkheadAPIErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: More than 5% of API calls fail.
              description: The dashboard shows which operations.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_peer_failures_total', values: 0 3x19 4+1x19}
    alert_rule_test:
      - {alertname: BulkheadPeersUnreachable, eval_time: 14m}
      - alertname: BulkheadPeersUnreachable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Servers cannot reach each other.
              description: Check peers.advertise, and the network between them.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_job_failures_total{task="sweep"}', values: 0 3x19 4+1x19}
    alert_rule_test:
      - {alertname: BulkheadJobFailing, eval_time: 18m}
      - alertname: BulkheadJobFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, task: sweep}
            exp_annotations:
              summary: The background job "sweep" keeps failing.
              description: The log has its error.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_kills_unconfirmed{instance="a"}', values: 0x10 1x30}
      - {series: 'bulkhead_kills_unconfirmed{instance="b"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: BulkheadKillUnconfirmed, eval_time: 11m}
      - alertname: BulkheadKillUnconfirmed
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A worker has not confirmed a kill.
              description: The kill's receipt names it. Run `bulkhead worker halt` on its machine.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_evidence_late_records{instance="a"}', values: 0x10 4x30}
      - {series: 'bulkhead_evidence_late_records{instance="b"}', values: 0x40}
    alert_rule_test:
      - {alertname: BulkheadEvidenceNotWritten, eval_time: 12m}
      - alertname: BulkheadEvidenceNotWritten
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a holds records that it cannot write.
              description: They are only in its memory. Mend the database before you restart it.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_evidence_unsequenced_batches{instance="a"}', values: 600x20 2000x20}
      - {series: 'bulkhead_evidence_unsequenced_batches{instance="b"}', values: 600x20 2000x20}
    alert_rule_test:
      - {alertname: BulkheadEvidenceBacklog, eval_time: 20m}
      - alertname: BulkheadEvidenceBacklog
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Records are written faster than they are sequenced.
              description: Until then, no checkpoint covers them.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_workers{pool="default", state="silent", instance="a"}', values: _x10 1x30}
      - {series: 'bulkhead_workers{pool="default", state="silent", instance="b"}', values: _x10 1x30}
      - {series: 'bulkhead_workers{pool="default", state="active", instance="a"}', values: 3x40}
      - {series: 'bulkhead_workers{pool="default", state="active", instance="b"}', values: 3x40}
    alert_rule_test:
      - {alertname: BulkheadWorkerSilent, eval_time: 13m}
      - alertname: BulkheadWorkerSilent
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, pool: default}
            exp_annotations:
              summary: A worker of the pool default is silent.
              description: '`bulkhead worker ls` names it. Revoke it if it is gone for good.'
  - interval: 1m
    input_series:
      - {series: 'bulkhead_worker_lease_held{instance="w"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: BulkheadWorkerLeaseLost, eval_time: 12m}
      - alertname: BulkheadWorkerLeaseLost
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w}
            exp_annotations:
              summary: w has no lease.
              description: Its sandboxes are frozen. Check its way to the servers.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_worker_disk_low{instance="w"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: BulkheadWorkerDiskLow, eval_time: 11m}
      - alertname: BulkheadWorkerDiskLow
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w}
            exp_annotations:
              summary: w is short of disk.
              description: It is under worker.min_free_disk_mib, and ends sessions to get back above it.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_pool_capacity{pool="default", resource="sessions", instance="a"}', values: 500x10 0x30}
      - {series: 'bulkhead_pool_capacity{pool="default", resource="sessions", instance="b"}', values: 500x10 0x30}
    alert_rule_test:
      - {alertname: BulkheadPoolHasNoWorker, eval_time: 14m}
      - alertname: BulkheadPoolHasNoWorker
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, pool: default}
            exp_annotations:
              summary: The pool default has no active worker.
              description: No session can start there.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_pool_reserved{pool="default", resource="sessions", instance="a"}', values: 80x20 95x20}
      - {series: 'bulkhead_pool_reserved{pool="default", resource="sessions", instance="b"}', values: 80x20 95x20}
      - {series: 'bulkhead_pool_capacity{pool="default", resource="sessions", instance="a"}', values: 100x40}
      - {series: 'bulkhead_pool_capacity{pool="default", resource="sessions", instance="b"}', values: 100x40}
      - {series: 'bulkhead_pool_reserved{pool="cordoned", resource="sessions"}', values: 5x40}
      - {series: 'bulkhead_pool_capacity{pool="cordoned", resource="sessions"}', values: 0x40}
    alert_rule_test:
      - {alertname: BulkheadPoolNearlyFull, eval_time: 20m}
      - alertname: BulkheadPoolNearlyFull
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning, pool: default, resource: sessions}
            exp_annotations:
              summary: The pool default has reserved more than 90% of its sessions.
              description: Add workers.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_queue_oldest_seconds{instance="a"}', values: 200x20 400x20}
      - {series: 'bulkhead_queue_oldest_seconds{instance="b"}', values: 200x20 400x20}
    alert_rule_test:
      - {alertname: BulkheadQueueSlow, eval_time: 20m}
      - alertname: BulkheadQueueSlow
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Sessions wait in the queue for more than five minutes.
              description: They wait for room in a pool, or for their tenant's quota.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_sessions_ended_total{reason="deleted"}', values: 0+50x40}
      - {series: 'bulkhead_sessions_ended_total{reason="start_failed"}', values: 0x10 2x9 10+5x19}
    alert_rule_test:
      - {alertname: BulkheadSessionsFailing, eval_time: 20m}
      - alertname: BulkheadSessionsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, reason: start_failed}
            exp_annotations:
              summary: Sessions are ending as start_failed.
              description: Read the workers' logs.
  - interval: 1m
    input_series:
      - {series: 'bulkhead_session_start_seconds_bucket{le="10"}', values: 0+10x20 205+5x19}
      - {series: 'bulkhead_session_start_seconds_bucket{le="60"}', values: 0+10x40}
      - {series: 'bulkhead_session_start_seconds_bucket{le="+Inf"}', values: 0+10x40}
    alert_rule_test:
      - {alertname: BulkheadStartsSlow, eval_time: 20m}
      - alertname: BulkheadStartsSlow
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than a tenth of sessions take over ten seconds to start.
              description: Workers may be short of CPU.
