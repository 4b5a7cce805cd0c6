image:
  repository: "" # Required: where you pushed the image that deploy/docker/Dockerfile builds.
  tag: "" # The chart's appVersion by default.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Reads the servers' own mounts, variables and models, as root with SYS_PTRACE and DAC_READ_SEARCH.
# With false, headroom has no root and no capability, and still sees every container's memory and every worker.
inspectServers: true

nvidia:
  enabled: true # Asks NVIDIA's container runtime for NVML. Takes no GPU from the scheduler.
  nri: false # Asks GPU Operator's NRI plugin too, under which there is no nvidia runtime class.
runtimeClassName: "" # "nvidia", where that runtime is not the default.

# Where the kubelet evicts. They count only where its own settings cannot be read, as with inspectServers: false.
reserve: 15% # Of the node's disks. The kubelet's default, if images and pods share one.
evictionHard: {} # By signal, as in the kubelet's file, such as {memory.available: 750Mi}. It wins over reserve.

# How the work is split with sidecars. Set either to "" to have both alert.
sidecars:
  serviceName: headroom-node # While this answers, a sidecar leaves its node's disk and memory to the DaemonSet.
  containerName: headroom # A server whose pod runs a container of this name is left to that sidecar.

# Takes limits and termination reasons from the Kubernetes API, and writes Events.
# Its ClusterRole can read every pod's spec, since RBAC cannot confine it to one node.
api:
  enabled: false
  events: true # With false, it only reads.

# headroom's own settings, as in docs/reference/settings.md.
config: {}

# A Secret whose key web.yaml is a Prometheus web configuration. It is mounted at /etc/headroom/web.
webConfig:
  secretName: ""
  tls: false # Whether it turns TLS on, so that probes and the PodMonitor use https.

podMonitor:
  enabled: false
  labels: {} # Whatever your Prometheus selects on, such as {release: kube-prometheus-stack}.
  interval: 15s
  endpoint: {} # Further fields of the endpoint, such as basicAuth and tlsConfig.

prometheusRule:
  enabled: false
  labels: {}
  rules: "" # In place of the default ones: --set-file prometheusRule.rules=FILE, from `headroom export rules`.

dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"} # What Grafana's sidecar looks for.
  annotations: {}

resources:
  # A pod within its requests is evicted last, so that headroom is still there to report the others.
  requests: {cpu: 50m, memory: 96Mi, ephemeral-storage: 128Mi}
  limits: {memory: 256Mi}

nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
# Leaves a node while GPU Operator upgrades its driver or changes MIG, which an open NVML would block.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: nvidia.com/gpu.deploy.client # From GPU Operator 26.7.
              operator: NotIn
              values: [paused-for-driver-upgrade, paused-for-mig-change]
            - key: nvidia.com/gpu.deploy.dcgm-exporter # Earlier releases pause only their own clients.
              operator: NotIn
              values: [paused-for-driver-upgrade, paused-for-mig-change]
priorityClassName: ""
podAnnotations: {}
podLabels: {}
securityContext: {} # Replaces the container's, which otherwise follows from inspectServers.
env: []
volumes: []
volumeMounts: []
