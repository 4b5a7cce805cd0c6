import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headroom.core.units import GIB, MIB
from rigs import model_files as rig
from rigs.daemon import headroom
from rigs.nvml import Gpu, Nvml

TINY = rig.decoder_config(layers=2, hidden=512, inner=1024, heads=4, kv_heads=2, vocabulary=1000)


def check(*args, **options):
    done = headroom("check", *args, "--json", **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("gpu", "status", "verdict"),
    [("80GiB", 0, "fits"), ("14GiB", 0, "tight"), ("8GiB", 1, "does_not_fit"), ("0", 3, "unknown")],
)
def test_the_exit_status_follows_the_verdict(tmp_path, gpu, status, verdict):
    size = rig.write_decoder(tmp_path, rig.decoder_config())
    code, answer = check(tmp_path, "--server", "tgi", "--gpu-memory", gpu, "--host-memory", "64Gi")
    assert (code, answer["verdict"], answer["weights_bytes"]) == (status, verdict, size)
    contract = {"kind", "pool", "low_bytes", "high_bytes", "available_bytes", "verdict", "basis"}
    assert all(contract <= demand.keys() for demand in answer["demands"])


@pytest.mark.extended
def test_it_compares_with_what_is_free_on_the_visible_gpu(tmp_path):
    rig.write_decoder(tmp_path / "model", rig.decoder_config())
    nvml = Nvml(tmp_path, Gpu(total=24 * GIB), Gpu(total=24 * GIB, used=20 * GIB))
    done = headroom(
        "check", tmp_path / "model", "--server", "tgi", env=nvml.env | {"CUDA_VISIBLE_DEVICES": "1"}
    )
    assert done.returncode == 1
    assert "gpu 1: does not fit" in done.stdout
    assert "has 4.00 GiB" in done.stdout


def test_an_archive_is_checked_against_the_disk_that_it_unpacks_to(tmp_path, namespace):
    size = rig.write_decoder(tmp_path / "model", TINY)
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "model", "model")
    small = namespace.tmpfs(tmp_path / "small", 4 * MIB)
    code, answer = check(tmp_path / "model.tar.gz", "--copy-to", small / "new", prefix=namespace.prefix)
    disk = answer["demands"][-1]
    assert (code, disk["pool"], disk["available_bytes"]) == (1, str(small), 4 * MIB)
    assert disk["low_bytes"] == pytest.approx(size, rel=0.01)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tensor-parallel", "3"], "does not divide"),
        (["--gpu-memory-fraction", "90"], "at most 1"),
        (["--workers", "0"], "from 1 to"),
    ],
)
def test_bad_flags_exit_with_2(tmp_path, flags, message):
    rig.write_decoder(tmp_path, TINY)
    done = headroom("check", tmp_path, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_bad_file_is_one_line_that_names_it(tmp_path):
    (tmp_path / "a\nb.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    done = headroom("check", tmp_path)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert "a\\nb.safetensors: a Git LFS pointer" in line


class Hub(BaseHTTPRequestHandler):
    """The routes of the Hub that the client uses to list a model and read ranges of its files."""

    def do_GET(self):
        folder, path = self.server.folder, self.path.partition("?")[0]
        if "/resolve/" in path:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            with (folder / path.rpartition("/")[2]).open("rb") as file:
                file.seek(first)
                body = file.read(last - first + 1)
            self.server.sent += len(body)
        elif "/tree/" in path:
            files = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": f.name}
                for f in folder.iterdir()
            ]
            body = json.dumps(files).encode()
        else:
            body = json.dumps({"id": "org/name", "sha": "0" * 40}).encode()
        self.send_response(206 if "/resolve/" in path else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_hub_id_is_read_without_downloading_it(tmp_path):
    size = rig.write_decoder(tmp_path / "remote", rig.decoder_config())
    rig.write_sparse(tmp_path / "remote/pytorch_model.bin", b"", size)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folder, hub.sent = tmp_path / "remote", 0
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "*",
        }
        code, answer = check("org/name", "--disk-space", "10GB", env=env)
        hub.shutdown()
    assert (code, answer["weights_bytes"]) == (1, size)
    assert answer["demands"][-1]["low_bytes"] == pytest.approx(size, rel=0.001)  # One format only.
    assert hub.sent < 2 * MIB


@pytest.mark.parametrize(("free", "verdict"), [("80GiB", "fits"), ("4GiB", "does_not_fit")])
def test_a_command_is_read_with_its_config_file(tmp_path, free, verdict):
    size = rig.write_decoder(tmp_path / "model", rig.decoder_config())
    (tmp_path / "serve.yaml").write_text("tensor-parallel-size: 2\ngpu-memory-utilization: 0.9\n")
    sizes = ["--gpu-memory", "80GiB", "--gpu-free", free, "--host-memory", "64GiB"]
    command = ["A=b", "vllm", "serve", tmp_path / "model", "--config", tmp_path / "serve.yaml"]
    answer = json.loads(headroom("check", *sizes, "--json", "--", *command).stdout)
    assert (answer["verdict"], answer["weights_bytes"]) == (verdict, pytest.approx(size / 2, rel=0.01))
