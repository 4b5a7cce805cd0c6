"""The `model` section: what is to be loaded, where a server's own command line does not say."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from headroom.core.launch import Dtype, Plan, Quantization
from headroom.core.releases import parse_releases, releases_named
from headroom.servers.registry import SERVERS, read_launch
from headroom.servers.settings import MAX_CONTEXT, MAX_COUNT, Settings

Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_COUNT)]
Ratio = Annotated[float, msgspec.Meta(gt=0, le=1)]


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: Path | None = None  # The model.
    copy_to: Path | None = None  # Where it is copied or unpacked before loading.
    # Where to look if neither `path` nor the server names a model.
    search: tuple[Path, ...] = (Path("/opt/ml/model"), Path("/mnt/models"))

    server: str | None = None  # The server that loads it, as for `check --server`.
    server_release: str | None = None  # Its release, such as "0.11.2", if that cannot be read.
    dtype: Dtype | None = None  # What the weights are converted to.
    quantize: Quantization | None = None  # Quantization while loading.
    tensor_parallel: Count | None = None  # Devices that each copy is split over.
    workers: Count | None = None  # Processes that each load a copy.
    # The longest sequence, in tokens.
    context: Annotated[int, msgspec.Meta(ge=1, le=MAX_CONTEXT)] | None = None
    gpu_memory_fraction: Ratio | None = None  # The share of each GPU that the server may use.

    metrics_url: str | None = None  # The server's /metrics, if its command line does not lead there.
    kv_cache_full_ratio: Ratio = 0.95  # With this share in use, the KV cache is full.

    def __post_init__(self) -> None:
        if self.server is not None and self.server not in SERVERS:
            raise ValueError(f"server must be one of {', '.join(SERVERS)}")
        if self.server_release is not None and not releases_named(self.server_release):
            raise ValueError("server_release must be a release's number, like 0.11.2")
        if self.metrics_url is not None and not self.metrics_url.startswith(("http://", "https://")):
            raise ValueError("metrics_url must look like http://127.0.0.1:8000/metrics")

    def applied_to(self, plan: Plan) -> Plan:
        """The plan, with each setting that is stated here in place of its own."""
        if self.server and not plan.server and SERVERS[self.server].loader.slots:
            # With no flags it spills and saves prompts, which a bare plan does not.
            plan = read_launch(self.server, Settings([self.server], {}, lambda path: "")).plan
        return replace(
            plan,
            server=self.server or plan.server,
            dtype=self.dtype or plan.dtype,
            quantize=self.quantize or plan.quantize,
            tensor_parallel=self.tensor_parallel or plan.tensor_parallel,
            workers=self.workers or plan.workers,
            context=self.context or plan.context,
            fraction=self.gpu_memory_fraction or plan.fraction,
            releases=parse_releases(self.server_release) if self.server_release else plan.releases,
        )
