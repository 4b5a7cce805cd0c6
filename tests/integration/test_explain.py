import gzip
import json
import lzma
import subprocess
import sys

import pytest

from headroom.cli import main
from rigs.log_lines import GIB, TORCH_2

ENOSPC = "OSError: [Errno 28] No space left on device"
REFUSED = '10.0.0.9 - - "POST /embed HTTP/1.1" 413 183'
QUIET = ["INFO serving"] * 500


@pytest.fixture
def explain(tmp_path, capsys):
    def run(*lines, encode=str.encode, flags=("--json",)):
        path = tmp_path / "server.log"
        path.write_bytes(encode("\n".join(lines) + "\n"))
        assert main(["explain", str(path), *flags]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if flags else output

    return run


def torch_oom(requested, free, used, cached):
    return (
        f"CUDA out of memory. Tried to allocate {requested} GiB. GPU 0 has a total capacity of 40.00 GiB of "
        f"which {free} GiB is free. Of the allocated memory {used} GiB is allocated by PyTorch, and "
        f"{cached} GiB is reserved by PyTorch but unallocated."
    )


ROOT_CAUSES = {
    "the allocation, not the launcher's last words": (
        [TORCH_2, "RuntimeError: Not enough memory to handle 4096 prefill tokens", "Error: ShardCannotStart"],
        ("gpu_oom", 1),
    ),
    "the full disk behind a message about permissions": (
        ["ERROR Failed to copy the model. Check the file permissions.", ENOSPC, "ERROR Worker died."],
        ("enospc", 2),
    ),
    "the crash, not an earlier refused request": ([REFUSED, *QUIET, TORCH_2], ("gpu_oom", 502)),
    "the earlier of two failures": ([ENOSPC, *QUIET, TORCH_2], ("enospc", 1)),
    "shared memory, not its ENOSPC": (
        [ENOSPC, "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 4096)"],
        ("shm", 2),
    ),
    "the failure after a retry": (
        ["WARN CUDA out of memory, retrying with batch 4", TORCH_2],
        ("gpu_oom", 2),
    ),
    "the GPU, not llama.cpp's echo": (
        [
            "allocating 512.00 MiB on device 0: cudaMalloc failed: out of memory",
            "E: failed to allocate buffer for kv cache",
        ],
        ("gpu_oom", 1),
    ),
}


@pytest.mark.parametrize(("lines", "expected"), ROOT_CAUSES.values(), ids=ROOT_CAUSES)
def test_finds_the_root_cause(explain, lines, expected):
    result = explain(*lines)

    assert (result["cause"], result["evidence"]["line_number"]) == expected


def test_joins_the_kernels_limit_to_its_victim(explain):
    result = explain(
        "[8.0] python3 invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0",
        "[8.0] memory: usage 2097152kB, limit 2097152kB, failcnt 9",
        "[8.0] memory+swap: usage 2097152kB, limit 9007199254740988kB, failcnt 0",
        *["[8.0] [  70]  0  70  900  400  8192  0  0 sh"] * 60,
        "[8.1] oom-kill:constraint=CONSTRAINT_MEMCG,task=python3,pid=71,uid=0",
        "[8.1] Memory cgroup out of memory: Killed process 71 (python3) total-vm:9kB, anon-rss:1048576kB",
        "[9.5] Memory cgroup out of memory: Killed process 80 (python3) total-vm:9kB, anon-rss:4kB",
    )

    assert result["fields"] == {"limit_bytes": 2 * GIB, "pid": 71, "used_bytes": GIB}


@pytest.mark.parametrize(
    ("line", "fragmentation", "first_remedy"),
    [
        (torch_oom(2, 1, 30, 8), True, "expandable_segments"),
        (torch_oom(2, 1, 38, 0.5), False, "quantize"),
        (torch_oom(0.02, 0.01, 39, 0.2), None, "expandable_segments"),
        (torch_oom(90, 1, 30, 8), False, "larger than the whole device"),
        (torch_oom(2, 1, 9, 0), False, "30.0 GiB of the GPU was held outside"),
        ("RuntimeError: CUDA error: out of memory", None, "quantize"),
    ],
)
def test_tells_fragmentation_from_exhaustion(explain, line, fragmentation, first_remedy):
    result = explain(line)

    assert result["fragmentation"] is fragmentation
    assert first_remedy in result["remedies"][0]


def test_a_silent_launcher_is_no_proof(explain):
    result = explain("INFO Waiting for shard 0 to be ready...", "ERROR Shard 0 failed to start:", "")

    assert (result["cause"], result["fields"]) == ("none", {})
    assert "no proof" in result["summary"]
    assert "dmesg" in result["remedies"][0]


def test_a_healthy_log_has_nothing_to_change(explain):
    result = explain(*QUIET)

    assert (result["cause"], result["remedies"], result["hints"], result["lines"]) == ("none", [], [], 500)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: b"\xff\xe9 " + text.encode(),
    ],
    ids=["gzip", "PowerShell", "BOM", "not UTF-8"],
)
def test_reads_a_log_however_it_was_saved(explain, encode):
    assert explain("INFO a", TORCH_2, encode=encode) == explain("INFO a", TORCH_2)


def test_prints_for_people(explain):
    output = explain(REFUSED, "\x07[bold]" + TORCH_2, TORCH_2, flags=())

    words = " ".join(output.split())
    assert output.partition("\n")[0].endswith("server.log: GPU memory ran out")
    assert r"Line 2 \x07[bold]torch.OutOfMemoryError" in words
    assert "Figures requested 96.0 MiB, capacity 22.5 GiB" in words
    assert "True exhaustion" not in words
    assert "with 72.2 MiB to spare" in words
    assert "True exhaustion" in explain(torch_oom(2, 1, 38, 0.5), flags=())
    assert "Seen on 2 lines" in words
    assert "Also a request was over the size limit, at line 1" in words


def test_reads_standard_input():
    command = [sys.executable, "-m", "headroom", "explain", "-", "--json"]

    result = json.loads(subprocess.check_output(command, input=ENOSPC.encode()))

    assert (result["file"], result["cause"]) == ("-", "enospc")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (lzma.compress(ENOSPC.encode()), "unpack it"),
        (gzip.compress(b"INFO a\n" * 9)[:-9], "ended before"),
    ],
    ids=["missing", "xz", "cut gzip"],
)
def test_an_unreadable_file_costs_the_others_nothing(tmp_path, capsys, content, message):
    bad, good = tmp_path / "bad", tmp_path / "good"
    good.write_text(ENOSPC)
    if content:
        bad.write_bytes(content)

    status = main(["explain", str(bad), str(good), "--json"])

    output = capsys.readouterr()
    first, second = map(json.loads, output.out.splitlines())
    assert (status, second["cause"]) == (2, "enospc")
    assert message in first["error"]
    assert message in output.err
