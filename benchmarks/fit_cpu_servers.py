"""`headroom check` against the real llama-server, Ollama and Multi Model Server, on the CPU.

    python tests/rigs/installed_servers.py llama.cpp ollama mms minilm
    python benchmarks/fit_cpu_servers.py [WORD]

With WORD, only the rows that contain it are run. The models have published dimensions, and zeros for weights.
It fails if a peak is outside its range; for workers that copy their weights, if their PSS is.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from headroom.core.units import MIB
from rigs import runnable_gguf as gguf
from rigs.cpu_servers import (
    COPYING_HANDLER,
    ENCODER_HANDLER,
    OLLAMA_MODEL,
    LlamaServer,
    MultiModelServer,
    Ollama,
    write_ollama_store,
)
from rigs.daemon import HEADROOM
from rigs.installed_servers import folder as installed
from rigs.model_files import write_safetensors

STEP_TOKENS = 520  # A little more than one step takes.
MODELS = {
    "Llama 3.2 1B": gguf.LLAMA_1B,
    "Llama 3.2 1B, Q4_0": replace(gguf.LLAMA_1B, quantization="Q4_0"),
    "Llama 3.2 3B, Q4_K": replace(gguf.LLAMA_3B, quantization="Q4_K"),
    "Qwen3 0.6B": gguf.QWEN3_06B,
    "Qwen3 1.7B": gguf.QWEN3_17B,
    "Gemma 3 1B": gguf.GEMMA3_1B,
    "TinyLlama": gguf.TINYLLAMA,
    "SmolLM2 135M": gguf.SMOLLM2_135M,
    "Two layers": gguf.TOY,
}


@dataclass(frozen=True)
class Run:
    server: str
    model: str
    settings: str = ""
    prompts: tuple = (STEP_TOKENS,)
    held_back: bool = False  # It was first run after the estimate was settled.


RUNS = [
    Run("llama-server", "Llama 3.2 1B, Q4_0", "-c 4096 -cram 0"),
    Run("llama-server", "Gemma 3 1B", "-c 8192 -cram 0 -ctxcp 0"),
    Run("llama-server", "Two layers", "-c 8192 -fa off -cram 0", (8000,)),
    Run("Ollama", "Llama 3.2 1B"),
    Run("Ollama", "Qwen3 0.6B"),
    Run("Ollama", "Gemma 3 1B"),
    Run("Ollama", "Gemma 3 1B", "NUM_PARALLEL=2 CONTEXT_LENGTH=32768"),
    *(
        replace(run, held_back=True)
        for run in (
            Run("llama-server", "Llama 3.2 1B", "-c 32768 -np 4 -cram 0"),
            Run("llama-server", "Llama 3.2 1B", "-c 65536 -np 2 -ctk q8_0 -ctv q4_0 -fa on -cram 0"),
            Run("llama-server", "Qwen3 0.6B", "-cram 0"),
            Run("llama-server", "Qwen3 1.7B", "-c 8192 -ctk q8_0 -ctv q8_0 -fa on -cram 0"),
            Run("llama-server", "TinyLlama", "-c 2048 -fa off -cram 0"),
            Run("llama-server", "Llama 3.2 3B, Q4_K", "-c 4096 -np 1 --no-mmap -cram 0"),
            Run("llama-server", "Gemma 3 1B", "-c 16384 -np 2 --swa-full -cram 0"),
            Run("llama-server", "Qwen3 1.7B", "-c 4096 -md DRAFT -cram 0"),
            Run("llama-server", "Two layers", "-c 2048 -np 1 -cram 64", (2000,) * 8),
            Run("Ollama", "Llama 3.2 1B", "NUM_PARALLEL=4 CONTEXT_LENGTH=8192"),
            Run("Ollama", "Qwen3 1.7B", "CONTEXT_LENGTH=16384 FLASH_ATTENTION=1 KV_CACHE_TYPE=q8_0"),
            Run("Ollama", "TinyLlama", "NUM_PARALLEL=2 KV_CACHE_TYPE=q4_0"),
            Run("Ollama", "SmolLM2 135M", "NUM_PARALLEL=4 CONTEXT_LENGTH=8192"),
            Run("MMS", "MiniLM", "4 copied"),
            Run("MMS", "BERT large", "1 mapped"),
            Run("MMS", "BERT large", "2 mapped"),
            Run("MMS", "BERT large", "3 copied"),
        )
    ),
]


def write_bert_large(folder):
    hidden, inner, layers, vocabulary = 1024, 4096, 24, 30522
    matrices = {f"attention.self.{name}": (hidden, hidden) for name in ("query", "key", "value")}
    matrices |= {"attention.output.dense": (hidden, hidden), "intermediate.dense": (inner, hidden)}
    matrices |= {"output.dense": (hidden, inner), "attention.output.LayerNorm": (hidden,)}
    matrices |= {"output.LayerNorm": (hidden,)}
    parts = {f"encoder.layer.{n}.{name}": shape for n in range(layers) for name, shape in matrices.items()}
    parts |= {"embeddings.LayerNorm": (hidden,), "pooler.dense": (hidden, hidden)}
    shapes = {f"{name}.weight": shape for name, shape in parts.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in parts.items()}
    for name, rows in {"word": vocabulary, "position": 512, "token_type": 2}.items():
        shapes[f"embeddings.{name}_embeddings.weight"] = rows, hidden
    write_safetensors(folder / "model.safetensors", {name: ("F32", shape) for name, shape in shapes.items()})
    config = {"model_type": "bert", "hidden_size": hidden, "intermediate_size": inner}
    config |= {"num_hidden_layers": layers, "num_attention_heads": 16, "vocab_size": vocabulary}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 512}))
    return folder


def prepare(run, folder):
    if run.server == "MMS":
        workers, loading = run.settings.split()
        weights = installed("minilm") if run.model == "MiniLM" else write_bert_large(folder / "weights")
        handler = COPYING_HANDLER if loading == "copied" else ENCODER_HANDLER
        return MultiModelServer(folder, int(workers), weights=weights, handler=handler)
    if run.server == "Ollama":
        variables = dict(f"OLLAMA_{word}".split("=") for word in run.settings.split())
        return Ollama(folder, write_ollama_store(folder / "store", MODELS[run.model]), variables)
    draft = gguf.write_runnable(folder / "draft.gguf", gguf.QWEN3_06B) if "DRAFT" in run.settings else ""
    flags = run.settings.replace("DRAFT", str(draft)).split()
    return LlamaServer(folder, gguf.write_runnable(folder / "model.gguf", MODELS[run.model]), *flags)


def predicted(run, server):
    words = [f"{name}={value}" for name, value in server.env.items()] + server.argv
    model = [OLLAMA_MODEL] if run.server == "Ollama" else []
    flags = ["--json", "--gpu-memory", "0", "--host-memory", "1TiB"]
    result = subprocess.run(
        [*HEADROOM, "check", *model, *flags, "--", *words], capture_output=True, text=True
    )
    assert result.stdout, result.stderr
    [demand] = [demand for demand in json.loads(result.stdout)["demands"] if demand["kind"] == "host"]
    return demand["low_bytes"], demand["high_bytes"]


def peak_rss(server):
    """The sum of each process's own peak."""
    texts = [Path(f"/proc/{process.pid}/status").read_text() for process in server.processes()]
    return sum(int(text.split("VmHWM:")[1].split()[0]) * 1024 for text in texts if "VmHWM:" in text)


def measure(run, server):
    """The peak after a short request, the peak after the long ones, and then the PSS."""
    with server:
        if run.server == "MMS":
            server.wait_until_loaded()
            first = peak_rss(server)
            for _ in range(server.workers):
                server.encode(tokens=256)
        else:
            server.complete(8)
            first = peak_rss(server)
            for number, tokens in enumerate(run.prompts):
                assert server.complete(tokens, first=301 + number) >= tokens
        return first, peak_rss(server), sum(p.memory_full_info().pss for p in server.processes())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("word", nargs="?", default="")
    word, passed = parser.parse_args().word, True
    print(
        "| Server | Model | Settings | Held back | First peak | Last peak | PSS | Predicted | Top ÷ bottom |"
    )
    print("|---" * 9 + "|")
    for run in RUNS:
        settings = f"`{run.settings}`" if run.settings and run.server != "MMS" else run.settings
        row = f"| {run.server} | {run.model} | {settings} | {'Yes' if run.held_back else 'No'} |"
        if word not in row:
            continue
        with tempfile.TemporaryDirectory() as folder:
            server = prepare(run, Path(folder))
            (low, high), (first, last, pss) = predicted(run, server), measure(run, server)
        # Workers that copy their weights each count the file's pages too, until they have done so.
        passed &= low <= pss <= high if "copied" in run.settings else low <= first <= last <= high
        print(
            f"{row} {first // MIB} | {last // MIB} | {pss // MIB} | {low // MIB} to {high // MIB} "
            f"| {high / low:.2f} |",
            flush=True,
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
