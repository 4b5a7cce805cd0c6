"""How long `headroom check` takes on large models, and beside its peers on one that all of them read.

    python benchmarks/fit_speed.py --peers VENV/bin

That folder needs hf-mem, and may have accelerate with torch and transformers. Times are medians of whole
commands, run in turn. headroom is first compiled to bytecode, as pip does to the peers.
"""

import argparse
import compileall
import json
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import headroom
from rigs.model_files import decoder_config, write_decoder, write_sparse

LLAMA_3_70B = decoder_config(layers=80, hidden=8192, inner=28672, heads=64, vocabulary=128256)
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHECK = (sys.executable, "-m", "headroom", "check")
RUNS = 7


def seconds(command):
    """Elapsed and CPU time. On a busy machine the second is the steadier."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(title, ours, **peers):
    commands = {"headroom check": ours, **peers}
    rounds = [[seconds(command) for command in commands.values()] for _ in range(RUNS)]
    medians = [tuple(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
    print(title)
    for name, (elapsed, cpu) in zip(commands, medians, strict=True):
        print(f"  {name}: {elapsed:.2f} s, {cpu:.2f} s of CPU; {elapsed / medians[0][0]:.2f} times as long")


def write_experts(folder, layers=60, experts=250, shards=160):
    """Shaped like DeepSeek-V3 in FP8: three matrices for each expert, each with its scales."""
    parts = {"weight": ("F8_E4M3", [2048, 7168], 2048 * 7168), "weight_scale_inv": ("F32", [16, 56], 3584)}
    names = [
        (f"model.layers.{layer}.mlp.experts.{expert}.{matrix}_proj.{part}", part)
        for layer, expert, matrix, part in product(
            range(layers), range(experts), ("gate", "up", "down"), parts
        )
    ]
    files, each = {}, math.ceil(len(names) / shards)
    for number in range(shards):
        header, end, file = {}, 0, f"model-{number + 1:05}-of-{shards:05}.safetensors"
        for name, part in names[number * each : (number + 1) * each]:
            dtype, shape, size = parts[part]
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
            files[name], end = file, end + size
        text = json.dumps(header).encode()
        write_sparse(folder / file, len(text).to_bytes(8, "little") + text, 8 + len(text) + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "config.json").write_text(json.dumps(decoder_config(layers=layers, n_routed_experts=experts)))
    return len(names)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True)
    peers = parser.parse_args().peers
    accelerate = (peers / "accelerate", "estimate-memory", "--library_name", "transformers")
    compileall.compile_dir(Path(headroom.__file__).parent, quiet=1)
    flags = ("--server", "vllm", "--gpu-memory", "140GiB", "--tensor-parallel", "8", "--host-memory", "1TiB")
    with tempfile.TemporaryDirectory() as folder:
        size = write_decoder(Path(folder), LLAMA_3_70B, shards=30)
        compare(f"{size / 1e9:.0f} GB in 30 sparse shards", (*CHECK, folder, *flags))
    with tempfile.TemporaryDirectory() as folder:
        compare(f"{write_experts(Path(folder)):,} tensors in 160 sparse shards", (*CHECK, folder, *flags))
    others = {"hf_mem": (peers / "hf-mem", "--model-id", HUB_MODEL)}
    if accelerate[0].exists():
        others["accelerate"] = (*accelerate, HUB_MODEL)
    with tempfile.TemporaryDirectory() as empty_cache:
        ours = ("env", f"HF_HOME={empty_cache}", *CHECK, HUB_MODEL)
        compare(f"{HUB_MODEL}, from the Hub", ours, **others)


if __name__ == "__main__":
    main()
