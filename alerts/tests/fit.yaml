rule_files: [../rules.yaml]
evaluation_interval: 1m
tests:
  - name: a load that is too large
    interval: 1m
    input_series:
      - {series: 'headroom_demand_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '26e9'}
      - {series: 'headroom_demand_available_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '15e9'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomModelWillNotFit", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="gpu", pool="0"}', value: 1}

  - name: a load that fits
    interval: 1m
    input_series:
      - {series: 'headroom_demand_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '7e9'}
      - {series: 'headroom_demand_available_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '15e9'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomModelWillNotFit, exp_alerts: []}

  - name: one model that has fallen back to the CPU, and one that has not
    interval: 1m
    input_series:
      - {series: 'headroom_weights_on_cpu_bytes{job="m", pod="a", worker="ollama-server-0"}', values: '4e9x3'}
      - {series: 'headroom_weights_on_cpu_bytes{job="m", pod="b", worker="ollama-server-0"}', values: '0x3'}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomModelRunningOnCpu", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", worker="ollama-server-0"}', value: 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomModelRunningOnCpu, exp_alerts: []}

  - name: a cache that stays full
    interval: 1m
    input_series:
      - {series: 'headroom_kv_cache_used_ratio{job="m", pod="a"}', values: '0.99x3'}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomKvCacheFull", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a"}', value: 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomKvCacheFull, exp_alerts: []}

  - name: a cache that is full for a moment
    interval: 1m
    input_series:
      - {series: 'headroom_kv_cache_used_ratio{job="m", pod="a"}', values: '0.5 0.99 0.5'}
    alert_rule_test:
      - {eval_time: 1m, alertname: HeadroomKvCacheFull, exp_alerts: []}
      - {eval_time: 2m, alertname: HeadroomKvCacheFull, exp_alerts: []}

  - name: preemptions, new and old
    interval: 1m
    input_series:
      - {series: 'headroom_kv_cache_preemptions_total{job="m", pod="a"}', values: '7 7 7 9x9'}
    promql_expr_test:
      - eval_time: 3m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomKvCachePreempting", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a"}', value: 1}
    alert_rule_test:
      - {eval_time: 2m, alertname: HeadroomKvCachePreempting, exp_alerts: []}
      - {eval_time: 9m, alertname: HeadroomKvCachePreempting, exp_alerts: []}
