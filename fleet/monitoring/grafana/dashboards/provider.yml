apiVersion: 1
providers:
  - name: cascade
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
