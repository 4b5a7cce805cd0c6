"""Rules that only Prometheus evaluates: headroom is down or stalled, or a trend spans its restarts."""

from headroom.core.findings import Alert
from headroom.core.units import HOUR, MINUTE

_REPLACED_WITH_A_POD = "instance, pod, node"
_VOLUME_RATIO = (
    '(headroom_available_bytes{kind="volume", %s} / headroom_capacity_bytes unless headroom_read_only == 1)'
)
_IN_PODS, _ON_HOSTS = _VOLUME_RATIO % 'pod!=""', _VOLUME_RATIO % 'pod=""'
_WORKLOAD_RATIO = "workload:headroom_volume_available:min_ratio"
_FLEET = "cluster, namespace, job"

RECORDS = {
    "pool:headroom_available:ratio": "headroom_available_bytes / (headroom_capacity_bytes > 0)",
    "instance:headroom_time_to_exhaustion_seconds:min": (
        "min without (kind, pool) (headroom_time_to_exhaustion_seconds)"
    ),
    "job_kind:headroom_capacity_bytes:sum": f"sum by ({_FLEET}, kind) (headroom_capacity_bytes)",
    "job_kind:headroom_available_bytes:sum": f"sum by ({_FLEET}, kind) (headroom_available_bytes)",
    "job_cause:headroom_failures:increase1h": (
        f"sum by ({_FLEET}, cause) (increase(headroom_failures_total[1h]))"
    ),
    # A host keeps its labels across restarts. Pods do not, so the fullest stands for them all.
    _WORKLOAD_RATIO: f"min without ({_REPLACED_WITH_A_POD}) {_IN_PODS} or {_ON_HOSTS}",
}

TARGET_DOWN = Alert(
    name="HeadroomTargetDown",
    severity="warning",
    summary="Prometheus cannot scrape headroom, so no rule can warn of this machine.",
    remedy="See whether the machine or the pod is alive, then read headroom's log.",
    # By what it served, whatever the job is called; and by the job's name, if it has never answered.
    # A target's own `version` label renames headroom's.
    expr="(up == 0 and ignoring (version, exported_version) last_over_time(headroom_build_info[1d]))"
    ' or up{job=~".*headroom.*"} == 0',
    hold_seconds=5 * MINUTE,
)
ABSENT = Alert(
    name="HeadroomAbsent",
    severity="warning",
    summary="Every headroom of a job has gone from Prometheus's targets.",
    remedy="If the workload still runs, mend its service discovery. If it was removed, silence this.",
    # One pod's going is a rollout.
    expr=f"group by ({_FLEET}) (last_over_time(headroom_build_info[6h])) unless group by ({_FLEET}) (up)",
    hold_seconds=10 * MINUTE,
)
SAMPLES_STALE = Alert(
    name="HeadroomSamplesStale",
    severity="warning",
    summary="headroom answers scrapes with an old sample, or its machine's clock is behind.",
    remedy="Read headroom's log and /healthz, and compare the two machines' clocks.",
    expr="timestamp(headroom_last_sample_timestamp_seconds) - headroom_last_sample_timestamp_seconds"
    " > ${interval} + 60",
    hold_seconds=2 * MINUTE,
)
FILLING_ACROSS_RESTARTS = Alert(
    name="HeadroomFillingAcrossRestarts",
    severity="warning",
    summary="A volume has been filling for longer than headroom remembers, and will run out within days.",
    remedy="Find what is never cleaned up. With --state-dir, headroom keeps its history across restarts.",
    # One download tilts one of the two spans only.
    expr=f"{_WORKLOAD_RATIO} < 0.25"
    f" and predict_linear({_WORKLOAD_RATIO}[3h], ${{thresholds.warning_within}}) < 0"
    f" and predict_linear({_WORKLOAD_RATIO}[3h] offset 3h, ${{thresholds.warning_within}}) < 0"
    f" and ignoring ({_REPLACED_WITH_A_POD}, kind, pool) time() - process_start_time_seconds < 2 * 86400"
    f" unless ignoring ({_REPLACED_WITH_A_POD})"
    " headroom_time_to_exhaustion_seconds < 2 * headroom_trend_seconds",
    hold_seconds=HOUR,
    linger_seconds=30 * MINUTE,
)
DELIVERY_FAILING = Alert(
    name="HeadroomDeliveryFailing",
    severity="warning",
    summary="headroom's own notifications are not reaching a receiver.",
    remedy="Run `headroom notify` with the daemon's settings for the cause.",
    expr="(min_over_time(headroom_notifications_queued[5m]) > 0"
    " and increase(headroom_notification_failures_total[5m]) > 0)"
    " or increase(headroom_notifications_dropped_total[15m]) > 0",
    hold_seconds=2 * MINUTE,
)

# Only Grafana has this rule. Its query finds nothing, and fires by failing.
DATA_SOURCE_DOWN = Alert(
    name="HeadroomDataSourceDown",
    severity="warning",
    summary="Grafana cannot query Prometheus, so no headroom rule can fire or resolve.",
    remedy="Restore Prometheus, or Grafana's data source. Meanwhile `headroom status` shows one machine.",
    expr="vector(0) > 0",
    hold_seconds=2 * MINUTE,
)

ALERTS = (TARGET_DOWN, ABSENT, SAMPLES_STALE, FILLING_ACROSS_RESTARTS, DELIVERY_FAILING)
