"""Every alert that headroom can raise, one module per subject."""

from headroom.alerts.catalogue import failures, fit, outside, pools, requests, sources, worker_memory

# The daemon evaluates these, and the rules mirror them.
DAEMON_ALERTS = (
    *pools.ALERTS,
    *fit.ALERTS,
    *requests.ALERTS,
    *worker_memory.ALERTS,
    *failures.ALERTS,
    *sources.ALERTS,
)
ALERTS = (*DAEMON_ALERTS, *outside.ALERTS)

# Each case of these is one pool, and cannot resolve while that pool is unknown.
POOL_ALERTS = (*pools.ALERTS, fit.WILL_NOT_FIT)
# These can have `kind` and `pool` labels.
ALERTS_WITH_POOLS = (*POOL_ALERTS, failures.RAN_OUT, outside.FILLING_ACROSS_RESTARTS)
