"""What to change, given what a log proves."""

from collections.abc import Iterator

from headroom.core.evidence import Evidence
from headroom.core.pools import Cause
from headroom.core.units import format_size
from headroom.core.vendors import process_lister
from headroom.servers.registry import DECLARED, SERVER_SIGNATURES

# A CUDA context and its libraries take up to about this share of a small card, outside PyTorch's count.
MAX_CONTEXT_SHARE = 0.25

_BY_CAUSE: dict[Cause, tuple[str, ...]] = {
    "gpu_oom": (
        "If it failed while loading, the model does not fit: quantize it, or shard it over more GPUs. "
        "`headroom check MODEL` says which would do.",
        "If it failed while serving, lower the batch size, the context length or the number of workers.",
    ),
    "neuron_oom": (
        "Spread the model over more NeuronCores, or load fewer models on each.",
        "Compile for a smaller batch size or sequence length, or with fewer buckets.",
    ),
    "host_oom": (
        "Raise the container's memory limit, or use a machine with more RAM.",
        "Run fewer workers: each holds its own copy of the model, and needs most while it loads.",
    ),
    "kv_cache": (
        "Lower the context length, or give the cache a larger share of the GPU.",
        "Make room for the cache: quantize the weights, or shard them over more GPUs.",
    ),
    "enospc": (
        "Find the volume with `headroom status`, or `df -h` and `df -i`: inodes give the same error.",
        "Enlarge it, or point the model cache (HF_HOME) and TMPDIR at a volume with room.",
    ),
    "shm": (
        "Enlarge /dev/shm: `docker run --shm-size=8g`, or in Kubernetes mount an emptyDir with "
        "`medium: Memory` there. What it holds counts towards the memory limit.",
    ),
    "payload_too_large": (
        "Find the limit really enforced with `headroom probe URL`; every proxy on the way has its own.",
        "Raise that limit, or send smaller batches.",
    ),
    "evicted": (
        "For memory, request what the pod really uses: pods above their request are evicted first.",
        "For storage, put the model cache on a volume of its own, or raise the pod's ephemeral-storage "
        "request and limit, or the emptyDir's sizeLimit.",
    ),
    "descriptors": (
        "If the count only rises, files or connections are not being closed: `ls -l /proc/PID/fd` shows "
        "which, and a higher limit only buys time.",
        "Otherwise raise the limit: `ulimit -n`, systemd's LimitNOFILE or `docker run --ulimit nofile=N`.",
    ),
    "tasks": (
        "Start fewer threads: set OMP_NUM_THREADS, OPENBLAS_NUM_THREADS and RAYON_NUM_THREADS, which default "
        "to the host's cores in every worker. If the count only rises, threads or zombies are leaking.",
        "Or raise the limit that `headroom status` shows to be full: `docker run --pids-limit`, systemd's "
        "TasksMax, the kubelet's podPidsLimit or `ulimit -u`. If none is, a thread's stack found no memory.",
    ),
}
_JVM_OPTIONS = "; ".join(f"{server.title}: {server.jvm_options}" for server in DECLARED if server.jvm_options)
_BY_SIGNATURE = {
    **{signature.name: signature.remedy for signature in SERVER_SIGNATURES if signature.remedy},
    "jvm": "The JVM has limits of its own: raise -Xmx for the heap, or -XX:MaxDirectMemorySize for "
    f"direct buffers ({_JVM_OPTIONS}).",
    "bfc": "TensorFlow and JAX take most of a GPU at start-up. To share one, set "
    "TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false.",
    "onnx-arena": "Check gpu_mem_limit, and set arena_extend_strategy to kSameAsRequested. Under the CPU "
    "provider, the same message means host memory.",
    "neuron-compiler-killed": "Compiling needs far more RAM than serving: use a larger machine for it.",
    "kubelet-counts": "The node ran out of inodes or process ids, not bytes: look for many small files, or "
    "for leaked processes.",
    "nginx-body": "Raise client_max_body_size (ingress-nginx: the proxy-body-size annotation).",
    "grpc-message": "Raise the maximum message length on both the gRPC client and the server.",
}
_KERNEL_LOG = (
    "Look for the kernel's record of a kill: `dmesg -T | headroom explain -` on the node, "
    "`kubectl describe pod POD | headroom explain -`, or oom_kill in the cgroup's memory.events.",
    "Start the server as `headroom run -- COMMAND`, which sees the kill and the memory in use before it.",
)
_WITHOUT_PROOF: dict[Cause, tuple[str, ...]] = {
    "host_oom": _KERNEL_LOG,
    "shm": ("A bus error often means that /dev/shm is full: run `df -h /dev/shm` in the container.",),
}


def remedies(evidence: Evidence) -> tuple[str, ...]:
    """Sentences for the operator, the most particular first. Without proof, they say where to look."""
    if evidence.certainty == "possible":
        return _WITHOUT_PROOF[evidence.cause]
    particular = [_BY_SIGNATURE[evidence.signature]] if evidence.signature in _BY_SIGNATURE else []
    return (*_from_figures(evidence), *particular, *_BY_CAUSE[evidence.cause])


def _from_figures(evidence: Evidence) -> Iterator[str]:
    fields = evidence.fields
    requested, capacity = fields.get("requested_bytes"), fields.get("capacity_bytes")
    if evidence.fragmentation:
        yield (
            f"PyTorch held {format_size(fields['cached_bytes'])} unused, in pieces too small to serve. "
            "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (before 2.1, max_split_size_mb:128)."
        )
    if evidence.cause == "gpu_oom" and requested and capacity and requested > capacity:
        yield "This one allocation is larger than the whole device: check the input's size and the batch."
    if capacity and fields.keys() >= {"free_bytes", "used_bytes", "cached_bytes"}:
        others = capacity - fields["free_bytes"] - fields["used_bytes"] - fields["cached_bytes"]
        if others > MAX_CONTEXT_SHARE * capacity:
            yield (
                f"{format_size(others)} of the GPU was held outside this process's PyTorch. Find the holder "
                f"with `{process_lister(evidence.quote)}`, and stop it or move it to another GPU."
            )
    if evidence.cause == "payload_too_large" and requested:
        yield f"A limit of at least {requested} bytes would have let this request through."
