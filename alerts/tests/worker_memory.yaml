rule_files: [../rules.yaml]
evaluation_interval: 1m
tests:
  - name: an allocation is retried on one of two devices
    interval: 1m
    input_series:
      - {series: 'headroom_torch_recent_allocation_retries{job="m", pod="a", worker="w-0", device="cuda:0", gpu="0"}', values: '0 0'}
      - {series: 'headroom_torch_recent_allocation_retries{job="m", pod="a", worker="w-0", device="cuda:1", gpu="1"}', values: '0 2'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomGpuAllocationsRetried, exp_alerts: []}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomGpuAllocationsRetried", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", worker="w-0"}', value: 1}
