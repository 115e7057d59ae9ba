# `page` is for work that has stopped or is one fault from stopping. `ticket` can wait for the morning.
# An election, a rolling restart, a paused or idle job and a job that is catching up raise nothing.
groups:
  - name: logmill-cluster
    rules:
      - alert: LogmillUnreachable
        expr: max by (cluster) (up{job="logmill"}) == 0 or absent(up{job="logmill"})
        for: 3m
        labels: {severity: page}
        annotations:
          summary: No node can be scraped
          action: Check the nodes, and Prometheus's certificate and rights. No other alert works meanwhile.

      - alert: LogmillShardHasNoLeader
        expr: max by (cluster, shard) (logmill_shard_has_leader) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Shard {{ $labels.shard }} has no leader, and takes no writes
          action: Start the nodes that `logmill cluster status` shows as down.

      # By majority, since a node that is cut off takes itself for up and the others for down.
      - alert: LogmillNodeDown
        expr: avg by (cluster, node) (logmill_node_up) < 0.5
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Node {{ $labels.node }} is down, and its shards cannot spare another
          action: Start it again, or replace it.

      - alert: LogmillScrapeFails
        expr: up{job="logmill"} == 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped, so its disk and certificate are not watched"
          action: Read the error on Prometheus's page of targets.

      - alert: LogmillClusterUnhealthy
        expr: max by (cluster) (logmill_cluster_problems) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The cluster has not mended itself in an hour
          action: Run `logmill cluster health`.

  - name: logmill-nodes
    rules:
      - alert: LogmillDiskNearlyFull
        expr: logmill_disk_available_bytes < 2 ^ 30
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B free, and refuses writes under 256MiB"
          action: Delete or trim a topic, or add space.

      - alert: LogmillDiskFillingUp
        expr: predict_linear(logmill_disk_available_bytes[6h], 24 * 3600) < 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: At this rate, the disk of {{ $labels.instance }} is full within a day
          action: Set a topic's retention, or add space.

      - alert: LogmillSlowDisk
        expr: histogram_quantile(0.99, rate(logmill_fsync_seconds_bucket[5m])) > 0.25
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Syncs on {{ $labels.instance }} take over 250 ms, at which heartbeats time out
          action: Check the disk, and what else uses it.

      - alert: LogmillFewFileDescriptors
        expr: process_open_fds{job="logmill"} / process_max_fds{job="logmill"} > 0.9
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors"
          action: Raise its limit on open files, or find the client that leaks connections.

      - alert: LogmillCertificateExpiresSoon
        expr: logmill_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The certificate of {{ $labels.instance }} has {{ $value | humanizeDuration }} left
          action: Replace its files. It needs no restart.

      - alert: LogmillCertificateExpiresToday
        expr: logmill_certificate_expiry_timestamp_seconds - time() < 86400
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The certificate of {{ $labels.instance }} has under a day left, and then nothing can connect
          action: Replace its files. It needs no restart.

  # Every node reports every job, hence `max`.
  - name: logmill-jobs
    rules:
      - alert: LogmillJobFailed
        expr: max by (cluster, job_name) (logmill_job_status{status="failed"}) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Job {{ $labels.job_name }} has failed
          action: "`logmill job show {{ $labels.job_name }}` has the reason."

      - alert: LogmillJobFallsBehind
        expr: |
          max by (cluster, job_name) (logmill_job_lag_seconds) > 300
          and max by (cluster, job_name) (delta(logmill_job_lag_seconds[10m])) >= 0
          and max by (cluster, job_name) (logmill_job_status{status="running"}) == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Job {{ $labels.job_name }} is {{ $value | humanizeDuration }} behind, and not catching up
          action: "`logmill job show {{ $labels.job_name }}` says what it waits on."

      - alert: LogmillJobDropsRecords
        expr: |
          max by (cluster, job_name, outcome) (rate(logmill_job_records_total{outcome=~"late|rejected"}[10m]))
          / ignoring (outcome) group_left
          max by (cluster, job_name) (rate(logmill_job_records_total{outcome="read"}[10m]))
          > 0.05
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.job_name }}'s records are {{ $labels.outcome }}"
          action: The job's page in the console has them, with their reasons.
