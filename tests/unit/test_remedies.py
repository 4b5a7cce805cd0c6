"""Remedies are the fix that the platform or the server really has, and hold no figure of their own making."""

import re

import pytest

from headroom.analysis.consumers import Consumer
from headroom.analysis.failures.report import Sample, Usage
from headroom.analysis.remedies import pools
from headroom.analysis.remedies.kills import after_kill
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB
from headroom.core.workers import Worker
from headroom.errorlogs.advice import advice_in
from headroom.errorlogs.explain import explain_file
from headroom.servers.registry import SERVER_SIGNATURES
from headroom.tools.explain import result_of


@pytest.fixture
def explain(tmp_path):
    def of(text):
        (tmp_path / "log").write_text(text + "\n")
        return result_of(explain_file(str(tmp_path / "log"), SERVER_SIGNATURES))

    return of


def torch_oom(asked, free, cached, platform="CUDA", rest=""):
    return (
        f"{platform} out of memory. Tried to allocate {asked} MiB. GPU 0 has a total capacity of 4.00 GiB of "
        f"which {free} MiB is free. Of the allocated memory {4000 - free - cached} MiB is allocated by "
        f"PyTorch, "
        f"and {cached} MiB is reserved by PyTorch but unallocated. {rest}"
    )


# A line, what the first remedy must say, and what none may.
CASES = {
    "a thread limit in the JVM": (
        "java.lang.OutOfMemoryError: unable to create new native thread", "TasksMax", "-Xmx"),
    "a descriptor leak": ("OSError: [Errno 24] Too many open files", "/proc/PID/fd", "memory"),
    "the system's file table": ("VFS: file-max limit 9000 reached", "fs.file-max", "ulimit"),
    "SageMaker's cap": (
        "An error occurred (413) when calling the InvokeEndpoint operation: HTTP content length exceeded "
        "6291456 bytes.", "cannot be raised", "Raise|probe"),
    "a 413 from the container behind SageMaker": (
        "An error occurred (ModelError) when calling the InvokeEndpoint operation: Received client "
        "error (413) "
        "from primary with message: length limit exceeded", "headroom probe", "cannot be raised"),
    "Docker's storage": (
        "failed to register layer: write /opt/lib.so: no space left on device", "data-root", "HF_HOME"),
    "Ollama's store": (
        "Error: write /data/blobs/sha256-0a1b-partial: no space left on device", "OLLAMA_MODELS", "HF_HOME"),
    "the Hub's cache": (
        "OSError: [Errno 28] No space left on device: '/root/.cache/huggingface/hub/a'", "HF_HOME", "XDG"),
    "a compiler's burst": ("c++: fatal error: Killed signal terminated program cc1plus", "MAX_JOBS", "model"),
    "the kernel's kill of a compiler": (
        "Out of memory: Killed process 71 (cicc) total-vm:9kB, anon-rss:4kB", "MAX_JOBS", "model"),
    "the flag that the error names": (
        "RuntimeError: CUDA out of memory. Please decrease `--chunked-prefill-size`.",
        "lower `--chunked-prefill-size`", "raise `"),
    "the variable that the error names": (
        torch_oom(500, 100, 900, rest="Try setting PYTORCH_ALLOC_CONF=expandable_segments:True"),
        "Set PYTORCH_ALLOC_CONF=", "CUDA_ALLOC"),
    "ROCm's variable": (torch_oom(500, 100, 900, "HIP"), "PYTORCH_HIP_ALLOC_CONF", "CUDA"),
    "a cap on the process": (
        "CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 8.00 GiB total capacity; 4.00 GiB already "
        "allocated; 3.50 GiB free; 4.00 GiB allowed; 4.00 GiB reserved in total by PyTorch)",
        "set_per_process_memory_fraction", "expandable"),
    "no size for /dev/shm is known": (
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.", "--shm-size", r"\dg"),
}  # fmt: skip


@pytest.mark.parametrize(("line", "said", "unsaid"), CASES.values(), ids=CASES)
def test_a_logged_error_gets_its_own_fix(explain, line, said, unsaid):
    remedies = explain(line).remedies
    assert said in remedies[0]
    assert not re.search(unsaid, " ".join(remedies))


@pytest.mark.parametrize(("asked", "free", "cached"), [(20, 2406, 25), (100, 60, 60), (500, 100, 900)])
def test_the_allocator_is_not_ruled_out_while_the_figures_allow_it(explain, asked, free, cached):
    result = explain(torch_oom(asked, free, cached))
    assert result.fragmentation is not False
    assert "expandable_segments" in result.remedies[0]


def test_the_allocator_is_ruled_out_when_they_do_not(explain):
    result = explain(torch_oom(200, 60, 60))
    assert result.fragmentation is False
    assert "expandable_segments" not in " ".join(result.remedies)


def test_a_healthy_start_without_a_driver_shows_nothing(explain):
    result = explain(
        'W0304 pinned_memory_manager.cc:273] "Unable to allocate pinned system memory, pinned memory pool '
        'will not be available: CUDA driver version is insufficient for CUDA runtime version"\n'
        'I0304 cuda_memory_manager.cc:117] "CUDA memory pool disabled"'
    )
    assert (result.summary, result.hints) == ("no sign that anything ran out", [])


def test_only_names_made_of_known_words_are_taken_from_an_error():
    message = "Try increasing `max_model_len`, lowering --hunter-two or setting mAx_LeN or reduce max_len7"
    assert advice_in(message) == (("raise", "max_model_len"),)


@pytest.mark.parametrize(
    ("worker", "server", "said"),
    [
        ("llama-server-0", "llama.cpp", "--cache-ram"),
        ("api-children", None, "MAX_JOBS"),
        ("api", None, "leak"),
    ],
)
def test_a_growing_worker_gets_its_own_fix(worker, server, said):
    snapshot = Snapshot(0, workers=(Worker(worker, server, 1, GIB),))
    assert said in pools.remedies(Pool(HOST_MEMORY, 2 * GIB, GIB, GIB), Consumer("", worker), snapshot)[0]


@pytest.mark.parametrize(
    ("directory", "setting"),
    [
        ("/root/.ollama/models/blobs", "OLLAMA_MODELS"),
        ("/root/.cache/huggingface", "HF_HOME"),
        ("/srv", None),
    ],
)
def test_a_growing_cache_gets_the_setting_that_moves_it(directory, setting):
    volume = Pool(PoolId("volume", "/"), 2 * GIB, GIB, GIB)
    advice = " ".join(pools.remedies(volume, Consumer("", directory=directory), Snapshot(0)))
    assert re.findall(r"[A-Z]+_[A-Z_]+", advice) == ([setting] if setting else [])


def test_a_kill_gets_no_new_limit_unless_the_need_is_known():
    samples = (Sample(0, 7 * GIB, GIB), Sample(1, 7 * GIB, GIB))
    usage = Usage("cgroup", "/pod", "bytes", 8 * GIB, samples, {"cicc-0": 5 * GIB})
    first, second = after_kill(usage)
    assert "MAX_JOBS" in first
    assert not re.search(r"\d", second)
    assert "--cache-ram" in list(after_kill(usage, server="llama.cpp"))[-1]
    assert "Raise the memory limit to 11Gi" in list(after_kill(usage, 9 * GIB + GIB // 2))[1]
