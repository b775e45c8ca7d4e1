# promtool test rules docker/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a surge after two calm hours
    interval: 1m
    input_series:
      - {series: 'textblind_images_total{defense="redirect"}', values: 0+100x140}
      - {series: textblind_text_confusions_total, values: 0+1x120 150+30x19}
    alert_rule_test:
      - {alertname: TextblindTextConfusionSurge, eval_time: 120m}
      - alertname: TextblindTextConfusionSurge
        eval_time: 130m
        exp_alerts: &surge
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Text changes the answer for 30% of images. This may be an attack.}

  - name: a high share fires on a new server, and stops once it is the norm
    interval: 1m
    input_series:
      - {series: 'textblind_images_total{defense="redirect"}', values: 0+100x120}
      - {series: textblind_text_confusions_total, values: 0+30x120}
    alert_rule_test:
      - {alertname: TextblindTextConfusionSurge, eval_time: 10m, exp_alerts: *surge}
      - {alertname: TextblindTextConfusionSurge, eval_time: 120m}

  - name: a handful of images is no surge
    interval: 1m
    input_series:
      - {series: 'textblind_images_total{defense="redirect"}', values: 0+1x10}
      - {series: textblind_text_confusions_total, values: 0+1x10}
    alert_rule_test:
      - {alertname: TextblindTextConfusionSurge, eval_time: 10m}

  - name: a small share of heavy traffic is no surge
    interval: 1m
    input_series:
      - {series: 'textblind_images_total{defense="redirect"}', values: 0+10000x10}
      - {series: textblind_text_confusions_total, values: 0+100x10}
    alert_rule_test:
      - {alertname: TextblindTextConfusionSurge, eval_time: 10m}

  - name: slow classifications fire, and slow batches do not
    interval: 1m
    input_series:
      - {series: 'textblind_request_duration_seconds_bucket{route="/classify", le="2.5"}', values: 0+99x15 1565+80x14}
      - {series: 'textblind_request_duration_seconds_bucket{route="/classify", le="5"}', values: 0+100x30}
      - {series: 'textblind_request_duration_seconds_bucket{route="/classify", le="+Inf"}', values: 0+100x30}
      - {series: 'textblind_request_duration_seconds_bucket{route="/classify/batch", le="2.5"}', values: 0+0x30}
      - {series: 'textblind_request_duration_seconds_bucket{route="/classify/batch", le="5"}', values: 0+100x30}
      - {series: 'textblind_request_duration_seconds_bucket{route="/classify/batch", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: TextblindSlow, eval_time: 15m}
      - alertname: TextblindSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "One classification in 20 takes over 2.5 s. See which stage is slow, or add replicas."}

  - name: refusals and errors fire, however many probes succeed; a caller's mistakes do not
    interval: 1m
    input_series:
      - {series: 'textblind_requests_total{route="/readyz", status="200"}', values: 0+100000x30}
      - {series: 'textblind_requests_total{route="/classify", status="200"}', values: 0+500x30}
      - {series: 'textblind_requests_total{route="/classify", status="422"}', values: 0+200x30}
      - {series: 'textblind_requests_total{route="/classify", status="429"}', values: 0+1x15 215+200x14}
      - {series: 'textblind_requests_total{route="/classify", status="500"}', values: 0+1x15 115+100x14}
    alert_rule_test:
      - {alertname: TextblindSheddingLoad, eval_time: 15m}
      - {alertname: TextblindServerErrors, eval_time: 15m}
      - alertname: TextblindSheddingLoad
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 20% of requests get a 429. Add replicas.}
      - alertname: TextblindServerErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 10% of requests get a 500. The API's log has the cause.}

  - name: replica b hangs at 10m, and both leave DNS at 20m
    interval: 1m
    input_series:
      - {series: 'up{job="textblind", instance="a"}', values: 1+0x19 stale}
      - {series: 'up{job="textblind", instance="b"}', values: 1+0x9 0+0x9 stale}
      - {series: 'textblind_circuit_info{instance="a"}', values: 1+0x19 stale}
      - {series: 'textblind_circuit_info{instance="b"}', values: 1+0x9 stale}
    alert_rule_test:
      - {alertname: TextblindReplicaDown, eval_time: 9m}
      - alertname: TextblindReplicaDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: textblind, instance: b}
            exp_annotations: {summary: b does not answer. See its log.}
      - {alertname: TextblindUnavailable, eval_time: 19m}
      - alertname: TextblindUnavailable
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica can classify. See the API's log.}
      - {alertname: TextblindReplicaLost, eval_time: 23m}

  - name: replica b is replaced by c at 5m, and c leaves DNS at 10m
    interval: 1m
    input_series:
      - {series: 'textblind_circuit_info{instance="a"}', values: 1+0x45}
      - {series: 'textblind_circuit_info{instance="b"}', values: 1+0x4 stale}
      - {series: 'textblind_circuit_info{instance="c"}', values: _x6 1+0x3 stale}
    alert_rule_test:
      - {alertname: TextblindReplicaLost, eval_time: 9m}
      - alertname: TextblindReplicaLost
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Fewer replicas are ready than before. Unless you scaled down, see the API's log."}
      - {alertname: TextblindReplicaLost, eval_time: 45m}

  - name: one restart is quiet, and three are not
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="textblind", instance="a"}', values: 0 0 100 100 100 100 350 410 410}
    alert_rule_test:
      - {alertname: TextblindReplicaRestarting, eval_time: 5m}
      - alertname: TextblindReplicaRestarting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: textblind, instance: a}
            exp_annotations: {summary: "a keeps restarting. See its log, and its memory."}

  - name: Redis is away from 10m to 20m, and the worker does not come back
    interval: 1m
    input_series:
      - {series: 'textblind_redis_up{instance="a"}', values: 1+0x9 0+0x9 1+0x10}
      - {series: 'textblind_mining_workers{instance="a"}', values: 1+0x9 0+0x20}
    alert_rule_test:
      - {alertname: TextblindRedisDown, eval_time: 9m}
      - {alertname: TextblindNoWorker, eval_time: 9m}
      - alertname: TextblindRedisDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Redis cannot be reached. Classification goes on; mining and changes of circuit do not.}
      - {alertname: TextblindNoWorker, eval_time: 19m}
      - alertname: TextblindNoWorker
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No worker is running, so mining jobs wait. See the worker's log."}

  - name: a job that fails at 10m is one alert for an hour, on any number of replicas
    interval: 1m
    input_series:
      - {series: 'textblind_mining_last_failure_timestamp_seconds{instance="a"}', values: 0+0x9 600+0x70}
      - {series: 'textblind_mining_last_failure_timestamp_seconds{instance="b"}', values: 0+0x9 600+0x70}
    alert_rule_test:
      - {alertname: TextblindMiningFailed, eval_time: 9m}
      - alertname: TextblindMiningFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A mining job failed in the last hour. GET /mine has its error.}
      - {alertname: TextblindMiningFailed, eval_time: 71m}
