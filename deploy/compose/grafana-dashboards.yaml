apiVersion: 1
providers:
  - name: chat-processor
    type: file
    options:
      path: /etc/grafana/dashboards
