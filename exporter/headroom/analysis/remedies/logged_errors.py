"""What to change, given what a log proves."""

from collections.abc import Iterator

from headroom.analysis.remedies.allocator import allocator_remedies
from headroom.analysis.remedies.caches import storage_remedy
from headroom.analysis.remedies.compilers import FEWER_JOBS, names_compiler
from headroom.analysis.remedies.counts import FEWER_THREADS, RAISE_DESCRIPTORS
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
        "Enlarge it, or move what is being written to a volume with room.",
    ),
    "shm": (
        "Enlarge /dev/shm: `docker run --shm-size SIZE`, or in Kubernetes mount an emptyDir with "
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
        f"Otherwise raise the limit: {RAISE_DESCRIPTORS}.",
    ),
    "tasks": (
        "Raise the limit that `headroom status` shows to be full: `docker run --pids-limit`, systemd's "
        "TasksMax, the kubelet's podPidsLimit or `ulimit -u`. If none is, a thread's stack may have found no "
        "memory, or an old seccomp profile may forbid clone3.",
        FEWER_THREADS,
        "If the count only rises, threads or zombies are leaking, and a higher limit only buys time.",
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
    "ancdata": "PyTorch passes each tensor between processes as a descriptor: keep fewer alive, or call "
    "torch.multiprocessing.set_sharing_strategy('file_system').",
    "nginx-body": "Raise client_max_body_size (ingress-nginx: the proxy-body-size annotation).",
    "grpc-message": "Raise the maximum message length on both the gRPC client and the server.",
}
# The advice for the cause would be wrong for these.
_IN_PLACE_OF_CAUSE: dict[str, tuple[str, ...]] = {
    **{signature.name: (signature.remedy,) for signature in SERVER_SIGNATURES if signature.remedy_is_whole},
    "compiler-killed": (FEWER_JOBS, "Or install a prebuilt wheel, or build where there is more memory."),
    "file-max": ("The whole machine's table is full: find the holder with `lsof`, or raise fs.file-max.",),
    "select-range": (
        "select() takes no descriptor above 1023, whatever the limit: close those that are leaking "
        "(`ls -l /proc/PID/fd`), or use poll().",
    ),
    "platform-cap": (
        "This cap is the platform's, and cannot be raised. Send smaller batches, or pass the input through "
        "S3, as SageMaker's asynchronous endpoints do.",
    ),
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
    is_kill = evidence.program == "Linux" and evidence.cause == "host_oom"
    name = "compiler-killed" if is_kill and names_compiler(evidence.line) else evidence.signature
    if name in _IN_PLACE_OF_CAUSE:
        return _IN_PLACE_OF_CAUSE[name]
    particular = [*_from_figures(evidence), *filter(None, [_BY_SIGNATURE.get(name)])]
    if evidence.cause == "enospc" and (moved := storage_remedy(evidence.line)):
        particular.append(moved)
    return (*particular, *_own_advice(evidence, " ".join(particular)), *_BY_CAUSE[evidence.cause])


def _own_advice(evidence: Evidence, said: str) -> Iterator[str]:
    """The settings that the error names, but for those already `said`, as a flag or as an argument."""
    changes = [
        f"{change} `{name}`"
        for change, name in evidence.advice
        if change != "set" and name.lstrip("-").replace("_", "-") not in said.replace("_", "-")
    ]
    if changes:
        yield f"The error itself says to {', or '.join(changes)}."


def _from_figures(evidence: Evidence) -> Iterator[str]:
    fields = evidence.fields
    requested, capacity = fields.get("requested_bytes"), fields.get("capacity_bytes")
    yield from allocator_remedies(evidence)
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
