rule_files: [../rules.yaml]
evaluation_interval: 1m
tests:
  - name: a hundredth of what is configured
    interval: 1m
    input_series:
      - {series: 'headroom_request_enforced_limit_bytes{job="m", pod="a", endpoint="/embed"}', values: '2097152'}
      - {series: 'headroom_request_limit_bytes{job="m", pod="a", endpoint="/embed", basis="configured"}', values: '2e8'}
      - {series: 'headroom_request_limit_bytes{job="m", pod="a", endpoint="/embed", basis="probed"}', values: '2097152'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRequestLimitMismatch", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a"}', value: 1}

  - name: MB meant as MiB
    interval: 1m
    input_series:
      - {series: 'headroom_request_enforced_limit_bytes{job="m", pod="a", endpoint="/embed"}', values: '2000000'}
      - {series: 'headroom_request_limit_bytes{job="m", pod="a", endpoint="/embed", basis="configured"}', values: '2097152'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomRequestLimitMismatch, exp_alerts: []}

  - name: requests grow towards the limit
    interval: 1m
    input_series:
      - {series: 'headroom_request_enforced_limit_bytes{job="m", pod="a", endpoint="/embed"}', values: '1000 1000'}
      - {series: 'headroom_request_recent_largest_accepted_bytes{job="m", pod="a", endpoint="/embed"}', values: '700 850'}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRequestsNearLimit", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", endpoint="/embed"}', value: 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomRequestsNearLimit, exp_alerts: []}

  - name: one rejection on an endpoint in use warns, and a share of them pages
    interval: 1m
    input_series:
      - {series: 'headroom_request_largest_accepted_bytes{job="m", pod="a", endpoint="/embed"}', values: '900x2'}
      - {series: 'headroom_request_recent_rejections{job="m", pod="a", endpoint="/embed"}', values: '0 1 10'}
      - {series: 'headroom_request_recent_requests{job="m", pod="a", endpoint="/embed"}', values: '100x2'}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRequestsRejected", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", endpoint="/embed"}', value: 1}
      - eval_time: 2m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomManyRequestsRejected", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", endpoint="/embed"}', value: 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomRequestsRejected, exp_alerts: []}
      - {eval_time: 1m, alertname: HeadroomManyRequestsRejected, exp_alerts: []}

  - name: a stranger cannot page
    interval: 1m
    input_series:
      - {series: 'headroom_request_recent_rejections{job="m", pod="a", endpoint="/wp-admin"}', values: '1 50'}
      - {series: 'headroom_request_recent_requests{job="m", pod="a", endpoint="/wp-admin"}', values: '1 50'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomRequestsRejected, exp_alerts: []}
      - {eval_time: 1m, alertname: HeadroomManyRequestsRejected, exp_alerts: []}

  - name: a limit above the safe size, no limit, and a limit below it
    interval: 1m
    input_series:
      - {series: 'headroom_request_safe_size_bytes{job="m", pod="a", endpoint="/embed"}', values: '1000x3'}
      - {series: 'headroom_request_enforced_limit_bytes{job="m", pod="a", endpoint="/embed"}', values: '2000x3'}
      - {series: 'headroom_request_recent_largest_accepted_bytes{job="m", pod="a", endpoint="/embed"}', values: '600x3'}
      - {series: 'headroom_request_safe_size_bytes{job="m", pod="b", endpoint="/embed"}', values: '1000x3'}
      - {series: 'headroom_request_recent_largest_accepted_bytes{job="m", pod="b", endpoint="/embed"}', values: '750x3'}
      - {series: 'headroom_request_safe_size_bytes{job="m", pod="c", endpoint="/embed"}', values: '1000x3'}
      - {series: 'headroom_request_enforced_limit_bytes{job="m", pod="c", endpoint="/embed"}', values: '990x3'}
      - {series: 'headroom_request_recent_largest_accepted_bytes{job="m", pod="c", endpoint="/embed"}', values: '750x3'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomRequestLimitTooHigh, exp_alerts: []}
      - {eval_time: 0m, alertname: HeadroomRequestsNearSafeSize, exp_alerts: []}
    promql_expr_test:
      - eval_time: 2m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRequestLimitTooHigh", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", endpoint="/embed"}', value: 1}
          - {labels: '{severity="warning", job="m", pod="b", endpoint="/embed"}', value: 1}
      - eval_time: 2m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRequestsNearSafeSize", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="b", endpoint="/embed"}', value: 1}
