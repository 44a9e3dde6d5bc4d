# For the Compose file. Elsewhere, keep "chat-processor" in the job's name: two alerts look for it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: chat-processor
    static_configs:
      - targets: ["processor-1:9464", "processor-2:9464"]
