# headroom watching this machine, with Prometheus, Alertmanager and Grafana. See docs/deploying/docker.md.
name: headroom

services:
  headroom:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    pull_policy: build
    restart: unless-stopped
    environment:
      HEADROOM_ALERTMANAGER: http://alertmanager:9093
      HEADROOM_DELIVERY_EXTERNAL_URL: http://127.0.0.1:9849 # For links: the port that is published below.
      HEADROOM_IDENTITY_HOST: docker-host # The same as in prometheus.yaml.
      HEADROOM_STATE_DIR: /var/lib/headroom
      HEADROOM_VOLUMES_EXCLUDE: /host/dev,/host/proc/*,/host/run/*,/host/sys/*,/host/var/lib/docker/*
    ports: ["127.0.0.1:9849:9849"]
    pid: host # The servers' processes,
    cgroup: host # and their memory limits.
    # Their own mounts, variables and models. Only root can hold a capability in a container.
    user: "0:0"
    cap_drop: [ALL]
    cap_add: [SYS_PTRACE, DAC_READ_SEARCH]
    security_opt:
      - no-new-privileges:true
      - apparmor:unconfined # Docker's profile hides processes that are not in a container.
      - label:disable
    read_only: true
    mem_limit: 256m
    volumes:
      - /:/host:ro # The machine's disks.
      - headroom:/var/lib/headroom

  prometheus:
    image: quay.io/prometheus/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro,z
      - ../../alerts/rules.yaml:/etc/prometheus/rules.yaml:ro,z
      - prometheus:/prometheus

  alertmanager:
    image: quay.io/prometheus/alertmanager:v0.28.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro,z
      - alertmanager:/alertmanager

  grafana:
    image: docker.io/grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # To view; editing needs the admin's password.
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/headroom/headroom-instance.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro,z
      - ../../dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ../../dashboards/json:/var/lib/grafana/dashboards/headroom:ro,z
      - grafana:/var/lib/grafana

volumes:
  alertmanager:
  grafana:
  headroom:
  prometheus:
