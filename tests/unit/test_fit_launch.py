import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.servers.registry import SERVERS, read_launch
from headroom.servers.settings import Settings
from headroom.sources.models.kv_cache import KvCache, parse_kv_cache

FILES = {
    "ts.properties": "# two\r\ndefault_workers_per_model = 2\r\nenable_envvars_config=true\r\n",
    "vllm.yaml": "model: /m\ntensor_parallel_size: 4\nmax-model-len: 1024\nenforce-eager: false\n",
}
CASES = {
    "vllm": (
        "vllm serve org/m -tp 2 --max_model_len=32K --gpu-memory-utilization 0.8 --kv-cache-dtype fp8",
        {},
        {"model": "org/m", "tensor_parallel": 2, "context": 32768, "fraction": 0.8, "kv_item_bytes": 1},
    ),
    "vllm, as a module": (
        "python -m vllm.entrypoints.openai.api_server --model /m --dtype half -q bitsandbytes",
        {},
        {"model": "/m", "dtype": "float16", "quantize": "nf4", "fraction": None},
    ),
    "vllm, a stated and sharded cache": (
        "vllm serve /m -tp 8 -dcp 4 --kv-cache-memory-bytes 8G --gpu-memory-utilization 0.5",
        {},
        {"fraction": 1.0, "kv_item_bytes": 0.5},
    ),
    "vllm, with flags cut short": (
        "vllm serve /m --tensor-parallel 2 --max-model 4k --gpu-mem=0.8 --max-num-seq 8",
        {},
        {"tensor_parallel": 2, "context": 4000, "fraction": 0.8, "sequences": 8, "unknown_flags": ()},
    ),
    "vllm, with a flag that is not understood": (
        "vllm serve /m --offload-group-size=4 --api-key s3cret --port 80 --enable-expert-parallel",
        {},
        {"unknown_flags": ("--offload-group-size",), "has_unread_settings": True},
    ),
    "vllm, quantizing to a width that is not stated": (
        "vllm serve /m -q rtn",
        {},
        {"unknown_flags": ("--quantization",), "has_unread_settings": True},
    ),
    "sglang, quantizing with torchao": (
        "python -m sglang.launch_server --model /m --torchao-config int4wo-128",
        {},
        {"unknown_flags": ("--torchao-config",), "has_unread_settings": True},
    ),
    "vllm, with a draft model": (
        'vllm serve /m --speculative-config {"model":"org/small"}',
        {},
        {"unknown_flags": ("--speculative-config",), "has_unread_settings": False},
    ),
    "vllm, over two machines": ("vllm serve /m -dp 16 -dpl 8", {}, {"workers": 8, "expert_replicas": 16}),
    "vllm, with media": ('vllm serve /m --limit-mm-per-prompt {"image":3,"video":1}', {}, {"media_items": 4}),
    "vllm, with adapters": ("vllm serve /m --enable-lora --max-loras 4", {}, {"adapter_ranks": 64}),
    "sglang": (
        "python -m sglang.launch_server --model /m --tp 8 --dp 8 --enable-dp-attention --mem-fraction 0.8",
        {},
        {"model": "/m", "tensor_parallel": 8, "workers": 1, "fraction": 0.8, "unknown_flags": ()},
    ),
    "vllm, from a file": (
        "vllm serve --config vllm.yaml --max-model-len 2k",
        {},
        {"model": "/m", "tensor_parallel": 4, "context": 2000, "captures_graphs": True},
    ),
    "tgi": (
        "text-generation-launcher --quantize eetq",
        {"MODEL_ID": "/m", "NUM_SHARD": "2", "QUANTIZE": "bitsandbytes-nf4"},
        {"model": "/m", "tensor_parallel": 2, "quantize": "int8", "shards_over_all_gpus": False},
    ),
    "tgi, by default": ("text-generation-launcher --model-id a/b", {}, {"shards_over_all_gpus": True}),
    "tgis": ("text-generation-launcher", {"MODEL_NAME": "/m", "DTYPE_STR": "int8"}, {"quantize": "int8"}),
    "llama.cpp": ("llama-server -m m.gguf -ngl 20 -c 8192", {}, {"device_layers": 20, "spills": False}),
    "llama.cpp, by default": (
        "llama-server",
        {"LLAMA_ARG_MODEL": "m.gguf"},
        {"model": "m.gguf", "spills": True},
    ),
    "llama.cpp, a 4-bit cache": ("llama-server -ngl 99 -ctk q4_0 -ctv q8_0", {}, {"kv_item_bytes": 0.8125}),
    "llama.cpp, automatic layers": ("llama-server -ngl -1", {}, {"spills": True}),
    "llama.cpp, no device": ("llama-server -ngl 99 --device none", {}, {"device_layers": 0}),
    "llama.cpp, other machines": ("llama-server -ngl 99 --rpc a:1", {}, {"spills": True}),
    "llama.cpp, the cache on the host": ("llama-server -ngl 99 -nkvo", {}, {"spills": True}),
    "llama.cpp, experts on the host": (
        "llama-server -ngl 99",
        {"LLAMA_ARG_N_CPU_MOE": "9"},
        {"host_expert_layers": 9},
    ),
    "llama.cpp, as a module": ("python -m llama_cpp.server --config_file c.json", {}, {"model": None}),
    "ollama": ("ollama runner --model /b --kv-cache-type q8_0", {}, {"model": "/b", "kv_item_bytes": 1.0625}),
    "torchserve": (
        "java -Djava.io.tmpdir=/big ModelServer -f ts.properties -s /store -m bert=bert.mar",
        {},
        {"model": "/store/bert.mar", "workers": 2, "unpacks_to": "/big/models"},
    ),
    "torchserve, by variable": (
        "java -f ts.properties",
        {"TS_DEFAULT_WORKERS_PER_MODEL": "6"},
        {"workers": 6},
    ),
    "torchserve, two models": ("java -s /store -m a.mar b.mar -ncs", {}, {"model": None, "one_model": False}),
    "mms": ("java -s / -m model=/opt/ml/model", {}, {"model": "/opt/ml/model", "workers_stated": False}),
    "gunicorn": ("gunicorn -w3 --preload app", {}, {"workers": 3, "forks_after_loading": True}),
    "uvicorn": ("uvicorn app", {"WEB_CONCURRENCY": "5"}, {"workers": 5}),
    "triton, loading on request": (
        "tritonserver --model-repository=/models --model-control-mode=explicit",
        {},
        {"model": None},
    ),
    "triton": ("tritonserver --model-repository=/models", {}, {"model": "/models"}),
}


@pytest.mark.parametrize("case", CASES)
def test_reads_each_servers_settings(case):
    command, environment, expected = CASES[case]
    launch = read_launch(
        case.partition(",")[0], Settings(command.split(), environment, lambda p: FILES.get(p, ""))
    )
    assert {
        key: getattr(launch if hasattr(launch, key) else launch.plan, key) for key in expected
    } == expected


WORDS = st.sampled_from([word for command, _, _ in CASES.values() for word in command.split()])


@pytest.mark.extended
@given(
    st.sampled_from(list(SERVERS)),
    st.lists(WORDS | st.sampled_from(["0", "-1", "nan", "²"]) | st.text()),
    st.text(),
)
def test_any_command_line_gives_a_usable_plan(server, argv, file):
    plan = read_launch(server, Settings(argv, {}, lambda _: file)).plan
    assert plan.loader is SERVERS[server].loader
    assert min(plan.workers, plan.shards, plan.context or 1) >= 1


METRICS = {
    "vllm": (
        'vllm:kv_cache_usage_perc{engine="0"} 0.25\nvllm:kv_cache_usage_perc{engine="1"} 0.5\n'
        'vllm:num_preemptions_total{engine="0"} 2.0\nvllm:num_preemptions_total{engine="1"} 1.0\n',
        KvCache(0.5, 3),
    ),
    "older vllm": ('vllm:gpu_cache_usage_perc{model_name="a b"} 0.75\n', KvCache(0.75, None)),
    "tgi": ("tgi_batch_max_total_tokens 1000\ntgi_batch_current_max_tokens 900\n", KvCache(0.9, None)),
    "not a number": ("vllm:kv_cache_usage_perc NaN\n", None),
    "another server": ("<html>up 1", None),
}


@pytest.mark.parametrize(("text", "expected"), METRICS.values(), ids=METRICS)
def test_reads_kv_cache_metrics(text, expected):
    assert parse_kv_cache(text) == expected
