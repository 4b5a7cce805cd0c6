"""What a server was started with (`Launch`, `Plan`), and how that kind of server loads a model (`Loader`)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from headroom.core.releases import ANY_RELEASE, Likelihood, Releases
from headroom.core.weights import Model, Shape

Dtype = Literal["float32", "float16", "bfloat16"]
Quantization = Literal["int8", "nf4", "fp8"]


class BatchLimits(NamedTuple):
    """The most that a server takes in one step."""

    tokens: int
    sequences: int


class Draft(NamedTuple):
    """A small model that a server loads beside its own, to speculate with."""

    least_bytes: int  # Without the embedding and the head, which it may borrow.
    most_bytes: int
    shape: Shape | None


_ONE_PROMPT = BatchLimits(2048, 1)


@dataclass(frozen=True, slots=True)
class Loader:
    """How one kind of server uses memory, and what it calls the settings that change that.

    The defaults describe Python code that calls `from_pretrained`, and name the flags of `headroom check`.
    In a remedy, `{}` stands for the value; None means that the server has no such setting.
    """

    halves_float32: bool = False  # Loads 32-bit weights in 16 bits on a device, unless told otherwise.
    dtype_in_code: bool = False  # The user's own code chooses the dtype, so headroom cannot see it.
    needs_device: bool = False  # Cannot run on a CPU.
    streams: bool = False  # Weights go to the device a file at a time, never all in host memory.
    spills: bool = False  # Layers that do not fit the device run on the host.
    splits_by_layer: bool = False  # Divides layers among devices, not heads, so any number will do.
    launcher_may_load: bool = False  # In some releases, the first process holds a copy itself.
    native: bool = False  # No Python and no torch.
    preallocates: bool = False  # Takes the rest of its share of the device for the KV cache.
    # The KV cache that it needs by default: for the model's longest context, for one prompt, or none.
    # `shrinks` is the longest, cut to fit a device. `tiered` is `context_by_capacity` for each sequence.
    # A `pool` is whatever is left: the server starts even if a stated context would not fit it.
    context: Literal["model", "prefill", "none", "shrinks", "tiered", "pool"] = "none"
    fraction: float = 1.0  # The share of each device that it may use by default.
    prefers: Literal["safetensors", "pytorch", "gguf", "onnx"] | None = None  # If a folder has several.
    copies_to: str | None = None  # Where it copies a model's folder before loading.
    unpacks_to: str | None = None  # Where it unpacks an archive.

    dtype_remedy: str | None = "--dtype {}"
    quantize_remedies: Mapping[Quantization, str] = field(
        default_factory=lambda: {"int8": "--quantize int8", "nf4": "--quantize nf4"}
    )
    parallel_remedy: str | None = "--tensor-parallel {}"
    context_remedy: str | None = "--context {}"
    fraction_remedy: str | None = "--gpu-memory-fraction {}"
    workers_remedy: str | None = "--workers {}"
    layers_remedy: str | None = None  # How many layers go to the device.

    copy_per_process: bool = False  # If no number of workers is stated, each process seen loads a copy.
    replicas_share_experts: bool = False  # Data-parallel replicas divide a mixture of experts among them.
    fraction_excludes_cuda_context: bool = False  # The CUDA context is not charged to its share.

    least_batch: BatchLimits = _ONE_PROMPT  # The smallest default of any release.
    # Larger defaults, by the capacity in bytes from which each applies, in rising order.
    batch_by_capacity: tuple[tuple[int, BatchLimits], ...] = ()
    context_by_capacity: tuple[tuple[int, int], ...] = ()
    slots: bool = False  # Allocates its whole cache at the start, and divides it among its sequences.
    profiles_sampler: bool = False  # Samples for all its sequences at once before it sizes its cache.
    pads_mxfp4: bool = False  # Its kernels pad the matrices of MXFP4 experts.
    needs_share_free: Likelihood = "never"  # It refuses to start unless its share of the device is free.
    usual_fraction: float | None = None  # The likeliest default share, where releases differ.
    held_back: float = 0.0  # The share of each device that it keeps out of its cache.
    # If activations are outside its share: what it leaves for them by default, given a device's capacity.
    reserve_bytes: Callable[[int], int] | None = None
    request_table_rows: int = 0  # By default, in a table outside its share with an index for every token.
    sequences_remedy: str | None = None
    batch_tokens_remedy: str | None = None
    prompt_cache_remedy: str | None = None  # In MiB.
    checkpoints_remedy: str | None = None
    cache_type_remedy: str | None = None  # Stores the KV cache in ggml's q8_0.
    frontend_bytes: tuple[int, int] = (0, 0)  # The least and the most of its processes that hold no model.

    # If its releases differ: the loader of some of them, for a model of one `Shape.family`.
    of_releases: Callable[[Releases, str], "Loader"] | None = None
    releases: Releases = ANY_RELEASE  # Those that this one describes.
    keeps_whole_windows: Likelihood = (
        "never"  # Sliding layers that alternate with full ones keep every token.
    )
    keeps_whole_chunks: Likelihood = "never"  # So do layers of chunked attention.
    needs_state_blocks: Likelihood = (
        "never"  # Its pool must have a block of recurrent state for each sequence.
    )
    pools_compressor_state: Likelihood = "never"  # For each token of a step, in compressed attention.
    most_steps_in_flight: int = 1  # Sliding layers keep the tokens of this many, beside their window.
    sorts_logits: Likelihood = "never"  # Its sampler does.
    profiles_whole_prompt: Likelihood = "never"  # The longest, with all its images, in one step.
    profiles_whole_video: Likelihood = "never"  # One that fills the context passes through the tower at once.
    charges_cuda_context: Likelihood = "never"  # To its share, despite `fraction_excludes_cuda_context`.
    prefill_logits: Likelihood = "never"  # Its warm-up computes logits for every token of a step.
    prefill_scores: Likelihood = "never"  # Its warm-up stores the attention score of every pair of tokens.
    # Capacities in bytes, from and to, that some cards share which take `least_batch` all the same.
    least_batch_capacities: tuple[tuple[int, int], ...] = ()


ANY_SERVER = Loader()
_loaders: dict[str, Loader] = {}


def register_loaders(loaders: Mapping[str, Loader]) -> None:
    """Tell `Plan` of each server's loader, by name. `servers.registry` does this when it is imported."""
    _loaders.update(loaders)


@dataclass(frozen=True, slots=True)
class Plan:
    """The settings that decide how much memory a model takes. None stands for the server's default."""

    server: str | None = None  # A key of `servers.registry.SERVERS`.
    dtype: Dtype | None = None
    quantize: Quantization | None = None  # While loading.
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    workers: int = 1  # Whole copies of the model.
    context: int | None = None  # In tokens.
    fraction: float | None = None  # The share of each device that the server may use.
    kv_item_bytes: float | None = None  # The size of one element of the KV cache.
    offloaded_bytes: int = 0  # Of each device's weights, kept on the host.
    device_layers: int | None = None  # The other layers run on the host.
    dtype_hidden: bool = False  # The server is not known, so nor is what it does to the dtype.
    spills: bool = False  # It runs on the host whatever does not fit the device.
    sequences: int | None = None  # How many requests it runs at once.
    batch_size: int | None = None  # How many inputs an encoder takes at once.
    batch_tokens: int | None = None  # How many tokens pass through the model in one step.
    cache_bytes: int | None = None  # The size of each device's KV cache, if that is stated.
    whole_context: bool = False  # It may not shorten the model's context to fit.
    whole_windows: bool = False  # Sliding layers keep every token.
    stores_attention_scores: bool = False  # Flash attention is off.
    host_expert_layers: int = 0  # The experts of this many layers stay on the host.
    prompt_cache_bytes: int = 0  # The host memory in which it may keep earlier prompts.
    media_items: int | None = None  # Images and videos in one prompt. With 0, their towers may not be loaded.
    adapter_ranks: int = 0  # The sum of the ranks of the LoRA adapters that it makes room for.
    loads_draft_layers: bool = False  # It speculates with the layers that the checkpoint has for that.
    machines: int = 1  # Its shards and workers are spread over this many.
    joins_cluster: bool = False  # Shards that this machine has no device for may run on others.
    remote_workers: int = 0  # Replicas on other machines, which share experts with these.
    captures_graphs: bool = False  # It captures CUDA graphs and warms up, perhaps after filling its share.
    has_unread_settings: bool = False  # They may lower its need, so no shortage is certain.
    may_ignore_cache_type: bool = False  # For some models it keeps 16 bits, whatever `kv_item_bytes` says.
    divides_context: bool = False  # Each sequence has an equal part of the cache, and sees no other.
    checkpoints_per_slot: int = 0  # Copies of the state that cannot be rolled back.
    untied_families: tuple[str, ...] = ()  # It loads their tied embedding again, as the head.
    offloads_on_purpose: bool = False  # It was told to keep some or all of the model off the GPUs.
    releases: Releases = ANY_RELEASE
    family: str = ""  # Of the model, once that has been read.
    draft: Draft | None = None
    prompt_tokens: int | None = None  # The longest prompt, if that is set apart from the context.
    held_back: float | None = None  # The share of each device that it keeps out of its cache.
    whole_chunks: bool | None = None  # Layers of chunked attention keep every token.
    state_item_bytes: int | None = None  # The size of one element of recurrent state.
    graphs_are_default: bool = True  # No setting changes which CUDA graphs it captures.
    prefill_logits: bool = False  # It computes logits for every token of a prompt.
    copies_weights: bool = False  # Each worker reads them into its own memory, and maps no file.

    def for_model(self, model: Model) -> "Plan":
        """The plan, knowing the model's family: not every release can load it, or treats it alike."""
        family = model.shape.family if model.shape else ""
        return self if family == self.family else replace(self, family=family)

    @property
    def loader(self) -> Loader:
        if self.server and not _loaders:
            raise LookupError("no server is known until headroom.servers.registry is imported")
        loader = _loaders.get(self.server or "", ANY_SERVER)
        return loader.of_releases(self.releases, self.family) if loader.of_releases else loader

    @property
    def shards(self) -> int:
        """The number of devices that one copy of the model is split over."""
        return self.tensor_parallel * self.pipeline_parallel

    @property
    def local_shards(self) -> int:
        """The number of shards on this machine, of all workers together."""
        return max(1, self.workers * self.shards // self.machines)

    @property
    def expert_replicas(self) -> int:
        """The number of copies of the model that divide its experts among them."""
        return self.workers + self.remote_workers if self.loader.replicas_share_experts else 1


class Variant(NamedTuple):
    """Which of a repository's GGUF files to load."""

    tags: tuple[str, ...] = ()  # Quantizations, the most wanted first.
    or_any: bool = False
    file: str | None = None
    with_projector: bool = True


@dataclass(frozen=True, slots=True)
class Launch:
    """What a running server was told to load, and how."""

    plan: Plan
    model: str | None = None  # A path as the server sees it, or a Hub id.
    revision: str = "main"
    cache: str | None = None  # Where it keeps Hub downloads, if a flag says.
    workers_stated: bool = False  # `plan.workers` is a setting, not a default.
    shards_over_all_gpus: bool = False
    forks_after_loading: bool = False  # So its workers share one copy.
    one_model: bool = True  # So its workers are all alike.
    unpacks_to: str | None = None
    unknown_flags: tuple[str, ...] = ()  # The names of flags that may bear on memory, and are not understood.
    variant: Variant | None = None
    companions: tuple[str, ...] = ()  # Files that it loads beside the model: a draft, a projector, adapters.
    draft_model: str | None = None  # As `model`.
    draft_flag: str | None = None  # The one of `unknown_flags` that names it.
    plan_without_devices: Plan | None = None  # If it is another kind of server when it is given no GPU.
