rule_files: [../rules.yaml]
evaluation_interval: 1m
tests:
  - name: a fast fill pages at once, and resolves a minute after it stops
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '_ 30 stale'}
      - {series: 'headroom_time_to_exhaustion_low_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '_ 30 stale'}
      - {series: 'headroom_forecast_horizon_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '_ 120 stale'}
    promql_expr_test:
      - eval_time: 1m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRunningOut", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="volume", pool="/"}', value: 1}
      - eval_time: 2m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRunningOut", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="volume", pool="/"}', value: 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomRunningOut, exp_alerts: []}
      - {eval_time: 3m, alertname: HeadroomRunningOut, exp_alerts: []}

  - name: bytes and inodes are two cases
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '30'}
      - {series: 'headroom_time_to_exhaustion_low_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '30'}
      - {series: 'headroom_forecast_horizon_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '120'}
      - {series: 'headroom_inode_time_to_exhaustion_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '40'}
      - {series: 'headroom_inode_time_to_exhaustion_low_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '40'}
      - {series: 'headroom_inode_forecast_horizon_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '120'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRunningOut", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="volume", pool="/"}', value: 1}
          - {labels: '{severity="critical", job="m", pod="a", kind="volume", pool="/", unit="inodes"}', value: 1}

  - name: a trend too young to be believed, or too slow to page
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '600'}
      - {series: 'headroom_time_to_exhaustion_low_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '600'}
      - {series: 'headroom_forecast_horizon_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '120'}
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '20000'}
      - {series: 'headroom_time_to_exhaustion_low_seconds{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '20000'}
      - {series: 'headroom_forecast_horizon_seconds{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '30000'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomRunningOut, exp_alerts: []}

  - name: a level pool under its floor
    interval: 1m
    input_series:
      - {series: 'headroom_least_available_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '6000000'}
      - {series: 'headroom_floor_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '134217728'}
      - {series: 'headroom_least_available_inodes{job="m", pod="a", kind="volume", pool="/"}', values: '3'}
      - {series: 'headroom_floor_inodes{job="m", pod="a", kind="volume", pool="/"}', values: '10'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomNearlyExhausted", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="gpu", pool="0"}', value: 1}
          - {labels: '{severity="critical", job="m", pod="a", kind="volume", pool="/", unit="inodes"}', value: 1}

  - name: a GPU that is filled on purpose
    interval: 1m
    input_series:
      - {series: 'headroom_least_available_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '800000000'}
      - {series: 'headroom_floor_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '134217728'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomNearlyExhausted, exp_alerts: []}

  - name: one page, not two, at the end of a fill
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '5'}
      - {series: 'headroom_time_to_exhaustion_low_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '5'}
      - {series: 'headroom_forecast_horizon_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '120'}
      - {series: 'headroom_least_available_bytes{job="m", pod="a", kind="volume", pool="/"}', values: '1'}
      - {series: 'headroom_floor_bytes{job="m", pod="a", kind="volume", pool="/"}', values: '100'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomRunningOut", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="critical", job="m", pod="a", kind="volume", pool="/"}', value: 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomNearlyExhausted, exp_alerts: []}

  - name: a near miss warns, and does not page
    interval: 1m
    input_series:
      - {series: 'headroom_burst_available_ratio{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '0.03'}
      - {series: 'headroom_burst_scatter_ratio{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '0.2'}
      - {series: 'headroom_burst_available_ratio{job="m", pod="a", kind="volume", pool="/"}', values: '0.03'}
      - {series: 'headroom_burst_scatter_ratio{job="m", pod="a", kind="volume", pool="/"}', values: '0.2'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomNearlyExhausted", alertstate="firing"})
        exp_samples: []
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomPeaksNearLimit", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", kind="cgroup", pool="/pod"}', value: 1}
          - {labels: '{severity="warning", job="m", pod="a", kind="volume", pool="/"}', value: 1}

  - name: bursts that leave room
    interval: 1m
    input_series:
      - {series: 'headroom_burst_available_ratio{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '0.3'}
      - {series: 'headroom_burst_scatter_ratio{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '0.4'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomPeaksNearLimit, exp_alerts: []}
      - {eval_time: 0m, alertname: HeadroomNextStepWillNotFit, exp_alerts: []}
      - {eval_time: 0m, alertname: HeadroomNearlyExhausted, exp_alerts: []}

  - name: a day of filling with a day to go, which lingers for half an hour
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '86400 stale'}
      - {series: 'headroom_trend_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '86400 stale'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomFillingUp", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", kind="volume", pool="/"}', value: 1}
      - eval_time: 29m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomFillingUp", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", kind="volume", pool="/"}', value: 1}
    alert_rule_test:
      - {eval_time: 32m, alertname: HeadroomFillingUp, exp_alerts: []}

  - name: one download, and a fill with weeks to go
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '1000'}
      - {series: 'headroom_trend_seconds{job="m", pod="a", kind="volume", pool="/"}', values: '900'}
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '900000'}
      - {series: 'headroom_trend_seconds{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '600000'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomFillingUp, exp_alerts: []}

  - name: the page says where and when
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", instance="10.0.0.1:80", pod="a", kind="volume", pool="/"}', values: '90'}
      - {series: 'headroom_time_to_exhaustion_low_seconds{job="m", instance="10.0.0.1:80", pod="a", kind="volume", pool="/"}', values: '90'}
      - {series: 'headroom_forecast_horizon_seconds{job="m", instance="10.0.0.1:80", pod="a", kind="volume", pool="/"}', values: '120'}
    alert_rule_test:
      - eval_time: 0m
        alertname: HeadroomRunningOut
        exp_alerts:
          - exp_labels: {severity: critical, origin: mirror, job: m, instance: "10.0.0.1:80", pod: a, kind: volume, pool: /}
            exp_annotations:
              summary: A pool is filling steadily and will soon run out.
              description: "a volume /: A pool is filling steadily and will soon run out. Time left: 1m 30s."
              remedy: Stop or shrink what is consuming it, or add capacity.
              runbook: headroom runbook HeadroomRunningOut
              runbook_url: http://10.0.0.1:80/runbooks/HeadroomRunningOut.md
              status_url: "http://10.0.0.1:80/#kind=volume&pool=%2F"

  - name: a page that is held for the scrape has no countdown, and stays the only page
    interval: 1m
    input_series:
      - {series: 'headroom_page_held_seconds{job="m", instance="node-1", pod="a", kind="volume", pool="/"}', values: '20'}
      - {series: 'headroom_least_available_bytes{job="m", instance="node-1", pod="a", kind="volume", pool="/"}', values: '1'}
      - {series: 'headroom_floor_bytes{job="m", instance="node-1", pod="a", kind="volume", pool="/"}', values: '100'}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomNearlyExhausted, exp_alerts: []}
      - eval_time: 0m
        alertname: HeadroomRunningOut
        exp_alerts:
          - exp_labels: {severity: critical, origin: mirror, job: m, instance: "node-1", pod: a, kind: volume, pool: /}
            exp_annotations:
              summary: A pool is filling steadily and will soon run out.
              description: >-
                a volume /: A pool is filling steadily and will soon run out.
                The fill has since stopped or slowed, or the room is back.
              remedy: Stop or shrink what is consuming it, or add capacity.
              runbook: headroom runbook HeadroomRunningOut
              runbook_url: http://node-1:9849/runbooks/HeadroomRunningOut.md
              status_url: "http://node-1:9849/#kind=volume&pool=%2F"

  - name: a leak of a quarter of an hour with less than that to go, and a staircase
    interval: 1m
    input_series:
      - {series: 'headroom_time_to_exhaustion_seconds{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '800'}
      - {series: 'headroom_trend_seconds{job="m", pod="a", kind="cgroup", pool="/pod"}', values: '900'}
      - {series: 'headroom_next_step_bytes{job="m", pod="a", kind="gpu", pool="0"}', values: '4000000000'}
    promql_expr_test:
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomFillingUp", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", kind="cgroup", pool="/pod"}', value: 1}
      - eval_time: 0m
        expr: group without (alertname, alertstate, origin) (ALERTS{alertname="HeadroomNextStepWillNotFit", alertstate="firing"})
        exp_samples:
          - {labels: '{severity="warning", job="m", pod="a", kind="gpu", pool="0"}', value: 1}
