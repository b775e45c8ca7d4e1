global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  - job_name: textblind
    # Docker's DNS gives one address for each replica.
    dns_sd_configs:
      - {names: [api], type: A, port: 8000, refresh_interval: 5s}
