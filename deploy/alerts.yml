# Prometheus alert rules. They expect the scrape job to be named batchd.
groups:
  - name: batchd
    rules:
      - alert: BatchdDown
        expr: up{job="batchd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: BatchdNotReady
        expr: batchd_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready; its log names the model that failed to load"

      # The server stays ready, but one that starts with these files will not be.
      - alert: BatchdModelFailedToLoad
        expr: batchd_model_load_failed == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot load {{ $labels.model }}; its log and its repository index say why"

      # A server that starts with these files exits.
      - alert: BatchdRepositoryScanFailed
        expr: batchd_repository_scan_failed == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} updates no models, as it cannot list them; its log says why"

      - alert: BatchdConfigReloadFailed
        expr: batchd_config_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new settings and runs on the old ones; its log says why"

      - alert: BatchdRefusingRequests
        expr: |
          sum by (instance, model) (rate(nv_inference_request_failure{reason="REJECTED"}[5m]))
            > 0.01 * sum by (instance, model) (rate(nv_inference_request_success[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns away over 1% of the requests for {{ $labels.model }}; add capacity"

      - alert: BatchdFailingRequests
        expr: |
          sum by (instance, model) (rate(nv_inference_request_failure{reason=~"BACKEND|OTHER"}[5m]))
            > 0.05 * sum by (instance, model) (rate(nv_inference_request_success[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} are malformed or fail on {{ $labels.instance }}"

      - alert: BatchdLongQueue
        expr: |
          histogram_quantile(0.99, sum by (instance, model, le) (rate(batchd_queue_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.model }} wait over a second on {{ $labels.instance }}"

      - alert: BatchdMemoryNearlyFull
        expr: batchd_work_memory_bytes > 0.9 * batchd_work_memory_limit_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work in flight on {{ $labels.instance }} holds over 90% of max_memory"
