route:
  receiver: on-call
  routes:
    # A copy of alerts/alertmanager-route.yaml, which explains it.
    - matchers: ['alertname =~ "Headroom.*"']
      group_by: [alertname, cluster, namespace, job, instance, kind, pool]
      group_wait: 5s
      routes:
        - matchers: ['severity = "critical"', 'node != ""', 'pool =~ "node:.*|memory|memory.available"']
          group_by: [severity, node, kind, pool]
        - matchers: ['pod != ""']
          group_by: [alertname, namespace, pod, kind, pool]
          routes:
            - matchers: ['severity = "critical"', 'pool != ""']
              group_by: [severity, namespace, pod, kind, pool]
        - matchers: ['host != ""']
          group_by: [alertname, host, kind, pool]
          routes:
            - matchers: ['severity = "critical"', 'pool != ""']
              group_by: [severity, host, kind, pool]
        - matchers: ['severity = "critical"', 'pool != ""']
          group_by: [severity, cluster, instance, kind, pool]
receivers:
  # Alerts only show in Alertmanager's own page until this has slack_configs, pagerduty_configs or the like.
  - name: on-call
