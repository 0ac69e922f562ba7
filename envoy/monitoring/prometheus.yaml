# Scrapes a gateway on this machine: prometheus --config.file=envoy/monitoring/prometheus.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
- job_name: fusebox
  metrics_path: /stats/prometheus
  static_configs:
  - targets: ["127.0.0.1:9901"] # Envoy's admin address
