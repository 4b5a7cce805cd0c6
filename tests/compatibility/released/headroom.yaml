# Every setting of the first release. Users have files like it, so never edit it.
# The tests put their own folder, server and worker in place of the three $ names.
version: 1
listen: 127.0.0.1:0
web_config: $folder/web.yaml
interval: 100ms
state_dir: $folder/state
disable: [writes]
devices: all
log: {format: text, level: info, summary_interval: 1h}
paths: {proc: /proc, sys: $folder/sys, neuron_monitor: $folder/neuron-tools/neuron-monitor}
workers:
  discover: no
  pids: [$worker]
  patterns:
    - {name: embed, process: no-such-program, command_line: "--role[ =]embed"}
  limit: 64
node: {containers_dir: $folder/containers, cgroup_dir: $folder/cgroup}
volumes:
  discover: false
  paths: $folder
  exclude: ["/mnt/backup*"]
  budgets:
    - {path: $folder/cache, size: 20Gi}
model:
  path: $folder/model
  copy_to: $folder/copy
  search: [$folder/models]
  server: vllm
  dtype: bfloat16
  quantize: fp8
  tensor_parallel: 1
  workers: 1
  context: 4096
  gpu_memory_fraction: 0.9
  metrics_url: $server/metrics
  kv_cache_full_ratio: 0.9
failures:
  logs: [$folder/server.log]
  termination_log: $folder/termination-log
  readiness: {failures: 1000, window: 20m, recovery: 10s}
thresholds:
  critical_within: 3h
  warning_within: 2d
  exhausted_ratio: 0.02
  device_exhausted_size: 64MiB
  near_miss_ratio: 0.04
  peak_ratio: 0.15
requests:
  access_logs: [$folder/access.log]
  log_format: '"$request" $status $content_length'
  listen: unix:$folder/requests.sock
  max_endpoints: 20
  window: 10m
  limit: 2MB
  platform: cloud-run
  probe_urls: [$server/embed]
  probe_headers: ["X-Probe: yes"]
  probe_max: 64KiB
  near_limit_ratio: 0.7
  mismatch_ratio: 0.8
  page_rejections: 4
  page_rejected_ratio: 0.1
delivery:
  alertmanagers: $server/alertmanager
  webhooks:
    - {url: $server/webhook, headers: ["X-Team: serving"], token: sesame, severity: warning}
  slack: [$server/slack]
  resend_interval: 20s
  repeat_interval: 2h
  flush_timeout: 1s
  queue_size: 100
  runbook_url: https://runbooks.example.com/headroom
identity:
  pod: embed-0
  namespace: serving
  node: node-1
  host: host-1
  labels: {team: search}
