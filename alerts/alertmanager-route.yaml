# A route for Alertmanager that makes one incident one page. Add it under `route.routes`, and give it a
# `receiver` if the default will not do.
#
# A pool's critical alerts share a group, from the forecast to the failure, whether the daemon pushed them or a
# rule raised them. Other alerts are grouped by name, so that a page never waits behind a warning.
matchers: ['alertname =~ "Headroom.*"']
group_by: [alertname, cluster, namespace, job, instance, kind, pool]
group_wait: 5s # A load can fail in less than the default 30s.
routes:
  # With no DaemonSet, each sidecar alerts on its node's disk and memory. They page once for the node.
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
  # Only the rules raise these: a pushed alert always has a pod or a host.
  - matchers: ['severity = "critical"', 'pool != ""']
    group_by: [severity, cluster, instance, kind, pool]
