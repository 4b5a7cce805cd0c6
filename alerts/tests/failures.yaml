rule_files: [../rules.yaml]
evaluation_interval: 1m
tests:
  - name: a kill before the first scrape pages for five minutes
    interval: 1m
    input_series:
      - {series: 'headroom_last_failure_timestamp_seconds{job="m", pod="a", kind="cgroup", pool="/pod", cause="host_oom"}', values: '_ 30x9'}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRanOut", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="cgroup", pool="/pod", cause="host_oom"}', value: 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: HeadroomPayloadErrorLogged, exp_alerts: []}
      - {eval_time: 8m, alertname: HeadroomRanOut, exp_alerts: []}

  - name: a volume's failure ends soon after the room is back
    interval: 1m
    input_series:
      - {series: 'headroom_last_failure_timestamp_seconds{job="m", instance="a:1", kind="volume", pool="/", cause="enospc"}', values: '0x9'}
      - {series: 'headroom_failure_recovered{job="m", instance="a:1", kind="volume", pool="/", cause="enospc"}', values: '_ 1x8'}
      - {series: 'headroom_push_info{job="m", instance="a:1", pushed_host="gpu-1"}', values: '1x9'}
    promql_expr_test:
      - eval_time: 0m
        expr: group by (host) (ALERTS{alertname="HeadroomRanOut", alertstate="firing"})
        exp_samples:
          - {labels: '{host="gpu-1"}', value: 1}
    alert_rule_test:
      - {eval_time: 2m, alertname: HeadroomRanOut, exp_alerts: []}

  - name: a crash loop pages past the five minutes
    interval: 1m
    input_series:
      - {series: 'headroom_last_failure_timestamp_seconds{job="m", pod="a", kind="cgroup", pool="vllm", cause="host_oom"}', values: '0x19'}
      - {series: 'headroom_failure_looping{job="m", pod="a", kind="cgroup", pool="vllm", cause="host_oom"}', values: '1x14 stale'}
    promql_expr_test:
      - eval_time: 12m
        expr: group by (pool, cause) (ALERTS{alertname="HeadroomRanOut", alertstate="firing"})
        exp_samples:
          - {labels: '{pool="vllm", cause="host_oom"}', value: 1}
    alert_rule_test:
      - {eval_time: 18m, alertname: HeadroomRanOut, exp_alerts: []}

  - name: a logged 413 only warns
    interval: 1m
    input_series:
      - {series: 'headroom_last_failure_timestamp_seconds{job="m", pod="a", cause="payload_too_large"}', values: '_ 30x9'}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomPayloadErrorLogged", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", cause="payload_too_large"}', value: 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: HeadroomRanOut, exp_alerts: []}
      - {eval_time: 8m, alertname: HeadroomPayloadErrorLogged, exp_alerts: []}

  - name: a source fails once, then for good
    interval: 1m
    input_series:
      - {series: 'headroom_source_up{job="m", pod="a", source="nvidia"}', values: '1 0 1 0 0'}
    promql_expr_test:
      - eval_time: 4m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomSourceDown", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", source="nvidia"}', value: 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: HeadroomSourceDown, exp_alerts: []}
      - {eval_time: 2m, alertname: HeadroomSourceDown, exp_alerts: []}
