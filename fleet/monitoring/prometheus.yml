global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cascade
    static_configs:
      # `cascade dashboard` must be started with `--allow-host dashboard` to answer to this name.
      - targets: ["dashboard:8470"]
