# A case that fires names the only alert that may. A quiet case allows none. Series have a sample each minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: "LogmillUnreachable fires: no node answers"
    interval: 1m
    input_series:
      - {series: 'up{job="logmill",instance="a"}', values: 0x10}
      - {series: 'up{job="logmill",instance="b"}', values: 0x10}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LogmillUnreachable",severity="page"}', value: 1}

  - name: "LogmillUnreachable fires: there are no targets"
    interval: 1m
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LogmillUnreachable",severity="page",job="logmill"}', value: 1}

  - name: "LogmillUnreachable is quiet: one node answers"
    interval: 1m
    input_series:
      - {series: 'up{job="logmill",instance="a"}', values: 0x10}
      - {series: 'up{job="logmill",instance="b"}', values: 1x10}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []

  - name: "LogmillShardHasNoLeader fires: no node knows a leader"
    interval: 1m
    input_series:
      - &up {series: 'up{job="logmill",instance="a"}', values: 1x70}
      - {series: 'logmill_shard_has_leader{instance="a",shard="0"}', values: 0x5}
      - {series: 'logmill_shard_has_leader{instance="b",shard="0"}', values: 0x5}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="LogmillShardHasNoLeader",severity="page",shard="0"}', value: 1}

  - name: "LogmillShardHasNoLeader is quiet: an election"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_shard_has_leader{instance="a",shard="0"}', values: 1 0 1 1}
      - {series: 'logmill_shard_has_leader{instance="b",shard="0"}', values: 1 0 1 1}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []

  - name: "LogmillShardHasNoLeader is quiet: one node is cut off"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_shard_has_leader{instance="a",shard="0"}', values: 0x5}
      - {series: 'logmill_shard_has_leader{instance="b",shard="0"}', values: 1x5}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []

  - name: "LogmillNodeDown fires: only the node takes itself for up"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_node_up{instance="a",node="3"}', values: 0x20}
      - {series: 'logmill_node_up{instance="b",node="3"}', values: 0x20}
      - {series: 'logmill_node_up{instance="c",node="3"}', values: 1x20}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="LogmillNodeDown",severity="page",node="3"}', value: 1}

  - name: "LogmillNodeDown is quiet: only a node that is cut off takes it for down"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_node_up{instance="a",node="3"}', values: 0x20}
      - {series: 'logmill_node_up{instance="b",node="3"}', values: 1x20}
      - {series: 'logmill_node_up{instance="c",node="3"}', values: 1x20}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: "LogmillNodeDown is quiet: a restart"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_node_up{instance="a",node="3"}', values: 0x5 1x10}
      - {series: 'logmill_node_up{instance="b",node="3"}', values: 0x5 1x10}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []

  - name: "LogmillScrapeFails fires: half an hour"
    interval: 1m
    input_series:
      - {series: 'up{job="logmill",instance="a"}', values: 0x40}
      - {series: 'up{job="logmill",instance="b"}', values: 1x40}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="LogmillScrapeFails",severity="ticket",instance="a",job="logmill"}', value: 1}

  - name: "LogmillScrapeFails is quiet: a restart"
    interval: 1m
    input_series:
      - {series: 'up{job="logmill",instance="a"}', values: 0x5 1x30}
      - {series: 'up{job="logmill",instance="b"}', values: 1x40}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []

  - name: "LogmillClusterUnhealthy fires: a problem stays"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_cluster_problems{instance="a"}', values: 1x70}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="LogmillClusterUnhealthy",severity="ticket"}', value: 1}

  - name: "LogmillClusterUnhealthy is quiet: a replica is being rebuilt"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_cluster_problems{instance="a"}', values: 1x40 0x30}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []

  - name: "LogmillDiskNearlyFull fires: 500 MB are left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_disk_available_bytes{instance="a"}', values: 5e8x5}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LogmillDiskNearlyFull",severity="page",instance="a"}', value: 1}

  - name: "LogmillDiskNearlyFull is quiet: 5 GB are left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_disk_available_bytes{instance="a"}', values: 5e9x5}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []

  - name: "LogmillDiskFillingUp fires: 16 hours are left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_disk_available_bytes{instance="a"}', values: 1e11-1e8x70}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="LogmillDiskFillingUp",severity="ticket",instance="a"}', value: 1}

  - name: "LogmillDiskFillingUp is quiet: a week is left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_disk_available_bytes{instance="a"}', values: 1e11-1e7x70}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []

  - name: "LogmillSlowDisk fires: a tenth of syncs are slow"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_fsync_seconds_bucket{instance="a",le="0.1"}', values: 0+900x30}
      - {series: 'logmill_fsync_seconds_bucket{instance="a",le="1"}', values: 0+1000x30}
      - {series: 'logmill_fsync_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x30}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LogmillSlowDisk",severity="ticket",instance="a"}', value: 1}

  - name: "LogmillSlowDisk is quiet: one in a thousand is slow"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_fsync_seconds_bucket{instance="a",le="0.1"}', values: 0+999x30}
      - {series: 'logmill_fsync_seconds_bucket{instance="a",le="1"}', values: 0+1000x30}
      - {series: 'logmill_fsync_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x30}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: "LogmillFewFileDescriptors fires: 95% are used"
    interval: 1m
    input_series:
      - *up
      - {series: 'process_open_fds{instance="a",job="logmill"}', values: 950x30}
      - {series: 'process_max_fds{instance="a",job="logmill"}', values: 1000x30}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="LogmillFewFileDescriptors",severity="ticket",instance="a",job="logmill"}', value: 1}

  - name: "LogmillFewFileDescriptors is quiet: half are used"
    interval: 1m
    input_series:
      - *up
      - {series: 'process_open_fds{instance="a",job="logmill"}', values: 500x30}
      - {series: 'process_max_fds{instance="a",job="logmill"}', values: 1000x30}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: "LogmillCertificateExpiresSoon fires: 10 days are left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_certificate_expiry_timestamp_seconds{instance="a"}', values: 864000x70}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="LogmillCertificateExpiresSoon",severity="ticket",instance="a"}', value: 1}

  - name: "LogmillCertificateExpiresSoon is quiet: 30 days are left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_certificate_expiry_timestamp_seconds{instance="a"}', values: 2592000x70}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []

  - name: "LogmillCertificateExpiresToday fires: 12 hours are left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_certificate_expiry_timestamp_seconds{instance="a"}', values: 43200x10}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LogmillCertificateExpiresToday",severity="page",instance="a"}', value: 1}

  - name: "LogmillCertificateExpiresToday is quiet: 10 days are left"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_certificate_expiry_timestamp_seconds{instance="a"}', values: 864000x10}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []

  - name: "LogmillJobFailed fires: once, though each node reports it"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_status{instance="a",job_name="j",status="failed"}', values: 1x60}
      - {series: 'logmill_job_status{instance="b",job_name="j",status="failed"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LogmillJobFailed",severity="page",job_name="j"}', value: 1}

  - name: "LogmillJobFailed is quiet: the job is paused"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_status{instance="a",job_name="j",status="paused"}', values: 1x60}
      - {series: 'logmill_job_status{instance="b",job_name="j",status="paused"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []

  - name: "LogmillJobFallsBehind fires: the lag grows"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_lag_seconds{instance="a",job_name="j"}', values: 0+60x60}
      - {series: 'logmill_job_status{instance="a",job_name="j",status="running"}', values: 1x60}
      - {series: 'logmill_job_status{instance="b",job_name="j",status="running"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="LogmillJobFallsBehind",severity="page",job_name="j"}', value: 1}

  - name: "LogmillJobFallsBehind is quiet: the job is catching up"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_lag_seconds{instance="a",job_name="j"}', values: 90000-600x60}
      - {series: 'logmill_job_status{instance="a",job_name="j",status="running"}', values: 1x60}
      - {series: 'logmill_job_status{instance="b",job_name="j",status="running"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []

  - name: "LogmillJobFallsBehind is quiet: the job is paused"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_lag_seconds{instance="a",job_name="j"}', values: 0+60x60}
      - {series: 'logmill_job_status{instance="a",job_name="j",status="paused"}', values: 1x60}
      - {series: 'logmill_job_status{instance="b",job_name="j",status="paused"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []

  - name: "LogmillJobFallsBehind is quiet: the job is idle"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_lag_seconds{instance="a",job_name="j"}', values: 0x60}
      - {series: 'logmill_job_status{instance="a",job_name="j",status="running"}', values: 1x60}
      - {series: 'logmill_job_status{instance="b",job_name="j",status="running"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []

  - name: "LogmillJobDropsRecords fires: a tenth are rejected"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_records_total{instance="a",job_name="j",outcome="read"}', values: 0+1000x60}
      - {series: 'logmill_job_records_total{instance="a",job_name="j",outcome="rejected"}', values: 0+100x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="LogmillJobDropsRecords",severity="ticket",job_name="j",outcome="rejected"}', value: 1}

  - name: "LogmillJobDropsRecords is quiet: one in a thousand is rejected"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_records_total{instance="a",job_name="j",outcome="read"}', values: 0+1000x60}
      - {series: 'logmill_job_records_total{instance="a",job_name="j",outcome="rejected"}', values: 0+1x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []

  - name: "LogmillJobDropsRecords is quiet: the job is idle"
    interval: 1m
    input_series:
      - *up
      - {series: 'logmill_job_records_total{instance="a",job_name="j",outcome="read"}', values: 100x60}
      - {series: 'logmill_job_records_total{instance="a",job_name="j",outcome="rejected"}', values: 50x60}
    promql_expr_test:
      - expr: count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []
