"""The `model` section: what is to be loaded, where a server's own command line does not say."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from headroom.core.launch import Dtype, Plan, Quantization
from headroom.servers.registry import SERVERS
from headroom.servers.settings import MAX_CONTEXT, MAX_COUNT

Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_COUNT)]
Ratio = Annotated[float, msgspec.Meta(gt=0, le=1)]


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: Path | None = None
    copy_to: Path | None = None
    search: tuple[Path, ...] = (Path("/opt/ml/model"), Path("/mnt/models"))

    # Each of these overrides what is read from the server.
    server: str | None = None
    dtype: Dtype | None = None
    quantize: Quantization | None = None
    tensor_parallel: Count | None = None
    workers: Count | None = None
    context: Annotated[int, msgspec.Meta(ge=1, le=MAX_CONTEXT)] | None = None
    gpu_memory_fraction: Ratio | None = None

    metrics_url: str | None = None  # The server's own /metrics, for its KV cache.
    kv_cache_full_ratio: Ratio = 0.95

    def __post_init__(self) -> None:
        if self.server is not None and self.server not in SERVERS:
            raise ValueError(f"server must be one of {', '.join(SERVERS)}")
        if self.metrics_url is not None and not self.metrics_url.startswith(("http://", "https://")):
            raise ValueError("metrics_url must look like http://127.0.0.1:8000/metrics")

    def applied_to(self, plan: Plan) -> Plan:
        """The plan, with each setting that is stated here in place of its own."""
        return replace(
            plan,
            server=self.server or plan.server,
            dtype=self.dtype or plan.dtype,
            quantize=self.quantize or plan.quantize,
            tensor_parallel=self.tensor_parallel or plan.tensor_parallel,
            workers=self.workers or plan.workers,
            context=self.context or plan.context,
            fraction=self.gpu_memory_fraction or plan.fraction,
        )
