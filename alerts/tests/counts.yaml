rule_files: [../rules.yaml]
evaluation_interval: 1m
tests:
  - name: descriptors and tasks under their floors page, and one with room does not
    interval: 1m
    input_series:
      - {series: 'headroom_least_available_descriptors{job="m", pod="a", kind="descriptors", pool="api"}', values: '4'}
      - {series: 'headroom_floor_descriptors{job="m", pod="a", kind="descriptors", pool="api"}', values: '30'}
      - {series: 'headroom_least_available_descriptors{job="m", pod="a", kind="descriptors", pool="engine"}', values: '124'}
      - {series: 'headroom_floor_descriptors{job="m", pod="a", kind="descriptors", pool="engine"}', values: '30'}
      - {series: 'headroom_least_available_tasks{job="m", pod="a", kind="tasks", pool="api"}', values: '0'}
      - {series: 'headroom_floor_tasks{job="m", pod="a", kind="tasks", pool="api"}', values: '15'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomNearlyExhausted", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="descriptors", pool="api"}', value: 1}
          - {labels: '{severity="critical", job="m", pod="a", kind="tasks", pool="api"}', value: 1}

  - name: one page, not two, at the end of a leak
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="descriptors", pool="api"}', values: '5'}
      - {series: 'headroom_time_to_exhaustion_low_seconds{job="m", pod="a", kind="descriptors", pool="api"}', values: '5'}
      - {series: 'headroom_forecast_horizon_seconds{job="m", pod="a", kind="descriptors", pool="api"}', values: '120'}
      - {series: 'headroom_least_available_descriptors{job="m", pod="a", kind="descriptors", pool="api"}', values: '4'}
      - {series: 'headroom_floor_descriptors{job="m", pod="a", kind="descriptors", pool="api"}', values: '30'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertstate, origin) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="HeadroomRunningOut", severity="critical", job="m", pod="a", kind="descriptors", pool="api"}', value: 1}
