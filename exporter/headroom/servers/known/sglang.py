"""SGLang, which is known only by the errors in its log."""

from headroom.core.signature import Signature
from headroom.servers.declaration import ModelServer

_LOG_SIGNATURES = (
    Signature(
        name="kv-preemption",
        program="SGLang",
        cause="kv_cache",
        cues="kv cache pool",
        pattern=r"KV cache pool is full",
        recovered=True,
        priority=112,
    ),
    Signature(
        name="sglang-retract",
        program="SGLang",
        cause="kv_cache",
        cues="decode out of memory",
        pattern=r"Decode out of memory happened",
        recovered=True,
        priority=122,
    ),
    Signature(
        name="sglang-pool",
        program="SGLang",
        cause="kv_cache",
        cues="enough memory, fill out of memory, decode out of memory, no gpu memory",
        pattern=r"Not enough memory\. Please try to increase|(?:Prefill|Decode) out of memory"
        r"|no GPU memory for the KV",
        priority=405,
        remedy="Raise --mem-fraction-static, or lower --max-running-requests.",
    ),
)

SERVER = ModelServer(
    name="sglang",
    title="SGLang",
    processes={},
    log_signatures=_LOG_SIGNATURES,
)
