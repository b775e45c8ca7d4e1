groups:
  - name: traffic
    rules:
      - record: textblind:text_confusion:ratio5m
        expr: sum(rate(textblind_text_confusions_total[5m])) / sum(rate(textblind_images_total[5m]))

      # Errors stay in the denominator; probes, which never stop, do not.
      - record: textblind:requests:rate5m
        expr: sum by (status) (rate(textblind_requests_total{route!~"/healthz|/readyz|/metrics"}[5m]))

      # Some traffic is always full of text, so the share is also compared with the day before the last hour.
      - alert: TextblindTextConfusionSurge
        expr: |
          textblind:text_confusion:ratio5m > 0.05
          and sum(increase(textblind_text_confusions_total[5m])) >= 10
          unless textblind:text_confusion:ratio5m < 3 * (
            sum(rate(textblind_text_confusions_total[1d] offset 1h)) / sum(rate(textblind_images_total[1d] offset 1h))
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Text changes the answer for {{ $value | humanizePercentage }} of images. This may be an attack.

      # Only the routes with one image: a batch or a chat is slow by its size.
      - alert: TextblindSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (
            rate(textblind_request_duration_seconds_bucket{route=~"/classify|/hf/.*"}[5m])
          )) > 2.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One classification in 20 takes over 2.5 s. See which stage is slow, or add replicas.

      - alert: TextblindSheddingLoad
        expr: sum(textblind:requests:rate5m{status="429"}) / sum(textblind:requests:rate5m) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 429. Add replicas."

      - alert: TextblindServerErrors
        expr: sum(textblind:requests:rate5m{status="500"}) / sum(textblind:requests:rate5m) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 500. The API's log has the cause."

  - name: replicas
    rules:
      - record: textblind:replicas:ready
        expr: count(textblind_circuit_info) or vector(0)

      - alert: TextblindUnavailable
        expr: textblind:replicas:ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica can classify. See the API's log.

      - alert: TextblindReplicaDown
        expr: up{job="textblind"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See its log."

      # A stopped container leaves DNS, and takes its `up` series along.
      - alert: TextblindReplicaLost
        expr: 0 < textblind:replicas:ready < max_over_time(textblind:replicas:ready[30m])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Fewer replicas are ready than before. Unless you scaled down, see the API's log.

      - alert: TextblindReplicaRestarting
        expr: changes(process_start_time_seconds{job="textblind"}[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. See its log, and its memory."

  # Every replica reads the same figures from Redis, so they are never summed.
  - name: mining
    rules:
      - alert: TextblindRedisDown
        expr: min(textblind_redis_up) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Redis cannot be reached. Classification goes on; mining and changes of circuit do not.

      - alert: TextblindNoWorker
        expr: max(textblind_mining_workers and textblind_redis_up == 1) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No worker is running, so mining jobs wait. See the worker's log.

      # By time, because the count of failed jobs also falls when old jobs expire.
      - alert: TextblindMiningFailed
        expr: time() - max(textblind_mining_last_failure_timestamp_seconds > 0) < 3600
        labels: {severity: warning}
        annotations:
          summary: A mining job failed in the last hour. GET /mine has its error.
