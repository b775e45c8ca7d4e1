apiVersion: 1
providers:
  - name: textblind
    type: file
    options:
      path: /etc/grafana/dashboards
