"""Compares the estimate for the host with the peak RSS of a real llama-server, on the CPU.

Needs the `gguf` package. The models have real architectures, and zeros for weights.
"""

import argparse
import json
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np

from headroom.analysis.fit.cache import context_tokens, kv_cache
from headroom.analysis.fit.demands import host_need
from headroom.core.units import MIB
from headroom.servers.registry import read_launch
from headroom.servers.settings import Settings
from headroom.weights.local import read_model

LAYERS, HIDDEN, INNER, HEADS, KV_HEADS, HEAD_DIM, VOCABULARY = 6, 1024, 4096, 8, 4, 128, 128_000
TRAINED_TOKENS, WINDOW_TOKENS, PROMPT_TOKENS = 131_072, 1024, 600
START_SECONDS = 120
RUNS = [
    ("llama", "Q8_0", ""),
    ("llama", "Q8_0", "-c 4096"),
    ("llama", "Q8_0", "-c 131072 -ctk q8_0 -ctv q4_0 -fa on"),
    ("llama", "Q8_0", "-c 65536 -np 4"),
    ("llama", "Q8_0", "-c 32768 -fa off"),
    ("llama", "Q4_0", "-c 65536"),
    ("gemma3", "Q8_0", "-c 131072 -np 2"),
    ("gemma3", "Q8_0", "-c 65536 --swa-full"),
]


def write_model(path: Path, architecture: str, quantization: str) -> None:
    writer, kind = gguf.GGUFWriter(path, architecture), gguf.GGMLQuantizationType[quantization]
    writer.add_block_count(LAYERS)
    writer.add_context_length(TRAINED_TOKENS)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_token_list(tokens + [f"t{number}" for number in range(VOCABULARY - len(tokens))])

    keys = KV_HEADS * HEAD_DIM
    matrices = {"attn_q": (HIDDEN, HIDDEN), "attn_k": (keys, HIDDEN), "attn_v": (keys, HIDDEN)}
    matrices |= {"attn_output": (HIDDEN, HIDDEN), "ffn_down": (HIDDEN, INNER)}
    matrices |= dict.fromkeys(("ffn_gate", "ffn_up"), (INNER, HIDDEN))
    norms = dict.fromkeys(("attn_norm", "ffn_norm"), HIDDEN)
    if architecture == "gemma3":
        writer.add_sliding_window(WINDOW_TOKENS)
        norms |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), HIDDEN)
        norms |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), HEAD_DIM)

    def add_matrix(name: str, shape: tuple[int, int]) -> None:
        data = np.zeros(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)

    add_matrix("token_embd", (VOCABULARY, HIDDEN))
    writer.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    for layer in range(LAYERS):
        for name, shape in matrices.items():
            add_matrix(f"blk.{layer}.{name}", shape)
        for name, size in norms.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(size, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(command: list[str], log: Path) -> tuple[int, float]:
    """The peak RSS in bytes after one prompt, and the MiB of KV cache that the server logged."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    prompt = json.dumps({"prompt": [300] * PROMPT_TOKENS, "n_predict": 1}).encode()
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--port", str(port), "-t", "1", "-lv", "4"], stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/completion", prompt, START_SECONDS).close()
                peak = Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                logged = re.findall(r"CPU KV buffer size = +([\d.]+) MiB", log.read_text(errors="replace"))
                return int(peak) * 1024, sum(map(float, logged))
            time.sleep(0.2)
        raise SystemExit(f"the server did not answer:\n{log.read_text(errors='replace')[-1000:]}")
    finally:
        server.kill()
        server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="llama-server")
    args = parser.parse_args()
    print(
        "| Model | Flags | Cache logged | Predicted | Peak RSS | Predicted | Top ÷ bottom |\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for architecture, quantization, flags in RUNS:
            path = Path(folder, f"{architecture}-{quantization}.gguf")
            if not path.exists():
                write_model(path, architecture, quantization)
            command = [args.server, "-m", str(path), "--cache-ram", "0", *flags.split()]
            model, plan = read_model(path), read_launch("llama.cpp", Settings(command, {}, lambda _: "")).plan
            tokens = context_tokens(model, plan)
            assert model.shape
            assert tokens
            cache, need = kv_cache(model.shape, plan, tokens), host_need(model, plan, on_device=False).span
            peak, logged = measure(command, Path(folder, "log"))
            print(
                f"| {architecture}, {quantization} | {f'`{flags}`' if flags else ''} | {logged:.0f} MiB "
                f"| {cache.high / MIB:.0f} MiB | {peak / MIB:.0f} MiB "
                f"| {need.low / MIB:.0f} to {need.high / MIB:.0f} MiB | {need.high / need.low:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
