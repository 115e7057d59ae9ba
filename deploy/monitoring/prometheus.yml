# A sample. The alerts and the dashboard expect the job `logmill`, and a `cluster` label on its targets.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: logmill
    scheme: https
    # From `logmill certs --user prometheus`. That user needs `describe` on the cluster.
    tls_config:
      ca_file: certs/ca.pem
      cert_file: certs/prometheus.pem
      key_file: certs/prometheus-key.pem
    static_configs:
      - targets: ["one.example.org:7450", "two.example.org:7450", "three.example.org:7450"]
        labels: {cluster: main}
