# A rule for prometheus-adapter's config. It gives the autoscaler each pod's mean queue time over the last
# minute, which is 0 for an idle pod. Prometheus must label the series with namespace and pod.
rules:
  - seriesQuery: batchd_queue_duration_seconds_count{namespace!="",pod!=""}
    resources:
      overrides:
        namespace: {resource: namespace}
        pod: {resource: pod}
    name: {matches: ^.*$, as: batchd_mean_queue_seconds}
    metricsQuery: >-
      sum by (<<.GroupBy>>) (rate(batchd_queue_duration_seconds_sum{<<.LabelMatchers>>}[1m]))
      / clamp_min(sum by (<<.GroupBy>>) (rate(batchd_queue_duration_seconds_count{<<.LabelMatchers>>}[1m])), 0.001)
