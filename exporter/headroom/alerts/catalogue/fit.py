"""Alerts on a model that will not fit or has fallen back to the CPU, and on a full KV cache."""

from headroom.core.findings import Alert
from headroom.core.units import MINUTE

PREEMPTION_WINDOW_SECONDS = 2 * MINUTE

WILL_NOT_FIT = Alert(
    name="HeadroomModelWillNotFit",
    severity="critical",
    summary="A model needs more of a pool than is available.",
    remedy="Run `headroom check` on the model for the changes that would make it fit.",
    expr="headroom_demand_bytes > headroom_demand_available_bytes",
)
RUNNING_ON_CPU = Alert(
    name="HeadroomModelRunningOnCpu",
    severity="warning",
    summary="A model that should be on the GPU runs on the CPU, in whole or in part.",
    remedy="Read the server's log for why it did not use the GPU, make room there, and restart it.",
    expr="headroom_weights_on_cpu_bytes > 0",
    hold_seconds=30.0,
)
KV_CACHE_FULL = Alert(
    name="HeadroomKvCacheFull",
    severity="warning",
    summary="The KV cache is full, so new requests wait.",
    remedy="Add a replica, give the cache more of the GPU, or store it in fp8.",
    expr="headroom_kv_cache_used_ratio >= ${model.kv_cache_full_ratio}",
    hold_seconds=MINUTE,
)
KV_CACHE_PREEMPTING = Alert(
    name="HeadroomKvCachePreempting",
    severity="warning",
    summary="The server is evicting running requests from its KV cache and computing them again.",
    remedy="Lower --max-num-seqs, raise --gpu-memory-utilization, or add a replica.",
    expr=f"increase(headroom_kv_cache_preemptions_total[{PREEMPTION_WINDOW_SECONDS}s]) > 0",
)

ALERTS = (WILL_NOT_FIT, RUNNING_ON_CPU, KV_CACHE_FULL, KV_CACHE_PREEMPTING)
