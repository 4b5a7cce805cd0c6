"""Valid inputs for each target, which the fuzzer mutates."""

import gzip
import io
import json
import tarfile
import zipfile

import msgspec

from headroom.analysis.failures.previous_run import LastMinute
from headroom.analysis.failures.report import Failure, Sample, Usage
from headroom.core.pools import HOST_MEMORY
from rigs import amdgpu, log_lines, model_files, neuron, pods_api
from rigs.usage import Watch, ramp

PART = b"\n===\n"  # Between the files, or other parts, of one input.

_CONFIG = model_files.decoder_config(layers=1, hidden=32, inner=32, heads=2, kv_heads=1, vocabulary=4)
_TENSORS = {"model.embed_tokens.weight": ("F16", (4, 2)), "model.layers.0.mlp.weight": ("F32", (2, 2))}
_SAFETENSORS = model_files.safetensors_header(_TENSORS) + bytes(model_files.size_of(_TENSORS))
_USAGE = Usage(*HOST_MEMORY, 1000, (Sample(1.0, 500, 500), Sample(2.0, 999, 1)), {"worker-0": 900})
_REQUEST = '10.0.0.9 - - [04/Mar/2025:09:00:01 +0000] "POST /v1/embed?a=1 HTTP/1.1" 413 183 "-" "curl/8"'


def _parts(*parts):
    return PART.join(part.encode() for part in parts)


def safetensors():
    return [_SAFETENSORS]


def gguf():
    shape = {"block_count": 2, "embedding_length": 32, "attention.head_count": 2, "context_length": 128}
    metadata = {"general.architecture": "llama", **{f"llama.{key}": value for key, value in shape.items()}}
    header, size = model_files.gguf_header(metadata, {"token_embd.weight": (32, 2)})
    return [header + bytes(size)]


def pytorch():
    return [model_files.torch_zip(_TENSORS), model_files.torch_legacy(_TENSORS)]


def pytorch_pickle():
    return [model_files.torch_pickle(_TENSORS, protocol) for protocol in (2, 4)]


def archive():
    with (
        tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as tarred,
        zipfile.ZipFile(mar := io.BytesIO(), "w") as zipped,
    ):
        for name, data in {"model.safetensors": _SAFETENSORS, "é/model.bin": pytorch()[0]}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tarred.addfile(member, io.BytesIO(data))
            zipped.writestr(name, data)
    return [tar.getvalue()[:5120], gzip.compress(tar.getvalue()), mar.getvalue()]


def model_config():
    more = {"sliding_window": 8, "layer_types": ["full_attention"], "rope_scaling": {"factor": 2.0}}
    nested = {"text_config": _CONFIG | more, "quantization_config": {"quant_method": "awq", "bits": 4}}
    return [json.dumps(config).encode() for config in (_CONFIG, nested)]


def shard_index():
    shards = dict(zip(_TENSORS, ("model.safetensors", "other.safetensors"), strict=True))
    return [json.dumps({"metadata": {"total_size": 64}, "weight_map": shards}).encode()]


def settings():
    return [
        b"listen: 127.0.0.1:9000\ninterval: 250ms\nlog: {format: json}\nworkers:\n  pids: [1, 2]\n",
        b"volumes:\n  paths: &a [/data]\nmodel: {path: /m}\ndelivery:\n  webhooks:\n  - http://127.0.0.1:1/a\n",
    ]


def size():
    return [b"14.58GiB", b"200 MB", b"1e+09"]


def duration():
    return [b"1h30m", b"250 ms", b"1.5"]


def kubelet_config():
    return [
        b"mergeDefaultEvictionSettings: true\nevictionHard: {nodefs.available: 7.5%}\n",
        b'{\n\t"evictionSoft": {"imagefs.inodesFree": "100%"},\n'
        b'\t"evictionHard": {"nodefs.available": "1e9"}\n}',
    ]


def mountinfo():
    return [
        b"32 2 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw,discard\n"
        b"33 32 0:26 /a /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n34 32 0:9 / /my\\040disk rw - tmpfs a rw\n"
    ]


def process_limits():
    return [b"Limit  Soft Limit  Hard Limit  Units\nMax open files  1024  unlimited  files\n"]


def process_stat():
    return [b"7 (a (b) c) S 1 7 7 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 500 0 0\n"]


def process_maps():
    return [b"7f00-7f80 r--p 00000000 08:01 12   /models/a.gguf\n7f80-7f90 rw-p 00000000 00:00 0\n"]


def listeners():
    return [b"sl local_address\n0: 0100007F:1F40 00000000:0000 0A 0:0 00:0 0 0 0 77 1\n"]


def cgroup():
    keys = ("active_anon", "inactive_anon", "unevictable", "active_file", "inactive_file", "shmem")
    stalls = "some avg10=0.00 total=12\nfull avg10=0.00 total=3\n"
    return [
        _parts(membership, limit, "".join(f"{prefix}{key} 4096\n" for key in keys), "oom_kill 1\n", stalls)
        for membership, limit, prefix in (
            ("0::/a/b\n", "max\n", ""),
            ("4:memory:/a\n0::/\n", "9\n", "total_"),
        )
    ]


def amd_fdinfo():
    return [amdgpu.fdinfo("0000:05:00.0", 1, vram=4096).encode()]


def neuron_report():
    return [json.dumps(neuron.report("inf2", {7: {0: {"tensors": 4096}}}, host=100)).encode()]


def access_log():
    return [
        f"<190>Mar  4 09:00:01 nginx: {_REQUEST} request_length=900 content_length=800".encode(),
        f"{_REQUEST} 900 0.001 [llm] [] 10.0.0.1:80 183 0.001 413 id".encode(),
        b'[2025-03-04T09:00:01.000Z] "POST /v1 HTTP/1.1" 200 - 900 17 1 1 "-" "curl"',
        b'{"method":"POST","path":"/a/12","status":200,"request_length":900,"content_length":"800"}',
    ]


def memory_report():
    return [
        b'{"pid":7,"pid_namespace":1,"start_ticks":9,"anonymous":5,"recent_peak_resident":8,"address_space":9,'
        b'"heap":{"used":1,"free":2},"paths":[["/embed",2,1,-4,6]],"peaks":[["/embed",9,[3],{"cuda:0":[1,4]}]],'
        b'"devices":[{"index":0,"uuid":"a","allocated":1,"reserved":2,"inactive_split":0,"recent_peak":4,'
        b'"retries":1,"ooms":0}]}'
    ]


def log_format():
    return [
        _parts("""log_format a '"$request" $status ' '$request_length';""", '"POST /a HTTP/1.1" 200 900'),
        _parts("%REQ(:METHOD)% %REQ(:PATH)% %RESPONSE_CODE% %BYTES_RECEIVED%", "POST /a 413 900"),
        _parts('{"u":"$uri","s":$status,"n":"$content_length"}', '{"u":"/a","s":200,"n":"900"}'),
    ]


def error_log():
    return [case[1].encode() for cases in log_lines.FAILURES.values() for case in cases]


def skimmed_log():
    return [b"ready\n" * 100 + b"OSError: [Errno 28] No space left on device\n" + b"served\n" * 100]


def request_path():
    return [b"/v2/models/resnet50:predict?key=1", b"http://example.com/jobs/12/token/a8Xq;v=1"]


def text():
    return ["é,1\r\n".encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")]


def url():
    return [b"https://user:secret@example.com:8443/a?b=c#d", b"http://[::1]:9093"]


def retry_after():
    return [b"120", _parts("Tue, 04 Mar 2025 09:02:00 GMT", "Tue, 04 Mar 2025 09:00:00 GMT")]


def history_table():
    return [
        b"time,used,capacity\n1738411200,1500,4000\n1738411260,2000,4000\n",
        b'"Time";"RAM Used";"RAM Total"\r\n13.02.2025 12:00;1,50 GiB;4 GiB\r\n13.02.2025 12:01;2 GiB;4 GiB',
        b"timestamp, index, memory.used [MiB], memory.total [MiB]\n"
        b"2025/02/01 12:00:00.000, 0, 5 MiB, 9 MiB\n",
        b"date\tdisk %\n2025-02-01T12:00:00+01:00\t50%\n2025-02-01T12:01:00+01:00\t60%\n",
    ]


def history_matrix():
    result = [
        {"metric": {"__name__": f"node_filesystem_{name}_bytes", "a": "b"}, "values": [[1, "5"], [2.5, "9"]]}
        for name in ("avail", "size")
    ]
    return [json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}).encode()]


def saved_history():
    return [Watch().play(ramp(0, 20, 0.1, 0.9), until=20).analysis.dump()[4:]]


def saved_failures():
    words = {"summary": "Out of memory.", "evidence": ("a",), "remedies": ("b",)}
    failure = Failure(
        time=2.0, last_time=2.0, cause="host_oom", certainty="certain", basis="kernel", usage=_USAGE, **words
    )
    record = {
        "boot_id": "a",
        "last_minute": LastMinute(2.0, (_USAGE,), ((HOST_MEMORY, 1),)),
        "stopped": False,
    }
    return [msgspec.msgpack.encode([failure]) + PART + msgspec.msgpack.encode(record)]


def command_line():
    return [
        _parts(*parts)
        for parts in (
            ("python3 -m vllm.entrypoints.openai.api_server --model /m -tp 2 --config c", "", "dtype: half"),
            ("vllm serve a/b --max-model-len 8k --gpu-memory-utilization=0.9", "", ""),
            ("text-generation-launcher --num-shard 2 --payload-limit 9", "MODEL_ID=a/b QUANTIZE=eetq", ""),
            ("java org.pytorch.serve.ModelServer -s s -m a=a.mar", "TS_MAX_REQUEST_SIZE=9", "load_models=a"),
            ("llama-server -m a.gguf -c 4096 -ngl 99 -np 2", "", ""),
            ("gunicorn -w4 --preload app:app", "WEB_CONCURRENCY=2", ""),
        )
    ]


def request_head():
    return [
        b"GET /metrics?a=1 HTTP/1.1\r\nHost: a\r\nAuthorization: Basic YTpi\r\n\r\n",
        b"HEAD / HTTP/1.0\n\n",
    ]


def api_pod():
    volumes = [{"name": "cache", "emptyDir": {"sizeLimit": "1288490188800m"}}]
    status = pods_api.oom_killed() | pods_api.evicted()
    item = pods_api.pod(limits={"ephemeral-storage": "2e9"}, status=status, volumes=volumes)
    return [json.dumps(item).encode()]
