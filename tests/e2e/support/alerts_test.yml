# For `promtool test rules`: one instance in trouble, and one that is well.
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="batchd",instance="ill"}', values: 0x20}
      - {series: 'up{job="batchd",instance="well"}', values: 1x20}
      - {series: 'batchd_ready{instance="ill"}', values: 0x20}
      - {series: 'batchd_ready{instance="well"}', values: 1x20}
      - {series: 'batchd_model_load_failed{instance="ill",model="m"}', values: 1x20}
      - {series: 'batchd_model_load_failed{instance="well",model="m"}', values: 0x18 1 1} # a copy is under way
      - {series: 'batchd_repository_scan_failed{instance="ill"}', values: 1x20}
      - {series: 'batchd_repository_scan_failed{instance="well"}', values: 0x20}
      - {series: 'batchd_config_reload_failed{instance="ill"}', values: 1x20}
      - {series: 'batchd_config_reload_failed{instance="well"}', values: 0x20}
      - {series: 'nv_inference_request_success{instance="ill",model="m"}', values: 0+1000x20}
      - {series: 'nv_inference_request_success{instance="well",model="m"}', values: 0+1000x20}
      - {series: 'nv_inference_request_failure{instance="ill",model="m",reason="REJECTED"}', values: 0+20x20}
      - {series: 'nv_inference_request_failure{instance="well",model="m",reason="REJECTED"}', values: 0+5x20}
      - {series: 'nv_inference_request_failure{instance="ill",model="m",reason="OTHER"}', values: 0+60x20}
      - {series: 'nv_inference_request_failure{instance="well",model="m",reason="OTHER"}', values: 0+40x20}
      - {series: 'batchd_queue_duration_seconds_bucket{instance="ill",model="m",le="1"}', values: 0+900x20}
      - {series: 'batchd_queue_duration_seconds_bucket{instance="ill",model="m",le="2.5"}', values: 0+1000x20}
      - {series: 'batchd_queue_duration_seconds_bucket{instance="ill",model="m",le="+Inf"}', values: 0+1000x20}
      - {series: 'batchd_queue_duration_seconds_bucket{instance="well",model="m",le="1"}', values: 0+1000x20}
      - {series: 'batchd_queue_duration_seconds_bucket{instance="well",model="m",le="+Inf"}', values: 0+1000x20}
      - {series: 'batchd_work_memory_bytes{instance="ill"}', values: 95x20}
      - {series: 'batchd_work_memory_bytes{instance="well"}', values: 85x20}
      - {series: 'batchd_work_memory_limit_bytes{instance="ill"}', values: 100x20}
      - {series: 'batchd_work_memory_limit_bytes{instance="well"}', values: 100x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="ill"}', value: 9}]
