"""What scripts/release builds, as skopeo, umoci and Helm take it, and the workflow that calls it."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from headroom import __version__
from release import LOCKS, ROOT, debian, image
from rigs.kubernetes import CHART
from rigs.kubernetes_tools import tool
from rigs.nvml import Gpu, Nvml

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("release")]

IMPORT_EVERY_EXTENSION = """
import importlib, pathlib, ssl, zoneinfo
for path in pathlib.Path("/usr/lib").glob("python3.*/lib-dynload/*.so"):
    importlib.import_module(path.name.partition(".")[0])
import bcrypt, msgspec, psutil, yaml.cyaml
zoneinfo.ZoneInfo("Europe/Paris")
print(len(ssl.create_default_context().get_ca_certs()))
"""


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """Debian's packages are locked afresh: its mirrors drop old ones, and its snapshots may not answer."""
    folder, architecture = tmp_path_factory.mktemp("release"), image.this_architecture()
    locks = shutil.copytree(LOCKS, folder / "locks")
    debian.lock(image.PACKAGES, [architecture], locks / "debian.json")
    output(ROOT / "scripts/release", f"--arch={architecture}", f"--locks={locks}", f"--output={folder}/dist")
    return folder / "dist"


@pytest.fixture(scope="module")
def bundle(dist):
    """The image, unpacked for a container runtime."""
    layout = f"{dist.parent}/layout:image"
    output(
        "skopeo",
        "--insecure-policy",
        "copy",
        f"oci-archive:{dist}/headroom-{__version__}.oci.tar",
        f"oci:{layout}",
    )
    output("umoci", "unpack", f"--image={layout}", dist.parent / "bundle")
    return dist.parent / "bundle"


def in_image(bundle, *command, **variables):
    """Run a command as the image's user, with its variables and a read-only root."""
    process = json.loads((bundle / "config.json").read_text())["process"]
    script = """mount --bind -o ro "$0" "$0"; mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"
        user=$1; shift; exec chroot --userspec "$user" "$0" "$@" """
    environment = dict(variable.split("=", 1) for variable in process["env"]) | variables
    user = "{uid}:{gid}".format(**process["user"])
    return output(
        "unshare", "--mount", "sh", "-ec", script, bundle / "rootfs", user, *command, env=environment
    )


def test_every_file_has_the_version_and_its_hash(dist):
    names = output("sha256sum", "--check", "SHA256SUMS", cwd=dist).replace(": OK", "").split()

    assert sorted([*names, "SHA256SUMS"]) == sorted(os.listdir(dist))
    assert [__version__ in name for name in names] == [True] * 4


def test_the_image_runs_headroom_as_the_manifests_expect(bundle):
    process = json.loads((bundle / "config.json").read_text())["process"]
    state = (bundle / "rootfs/var/lib/headroom").stat()

    assert (process["args"], process["user"]["uid"]) == (["headroom", "serve"], 65532)
    assert (state.st_uid, state.st_gid, state.st_mode & 0o777) == (65532, 0, 0o775)
    assert __version__ in in_image(bundle, "sh", "-c", "timeout 300 headroom --version")
    assert json.loads(in_image(bundle, "headroom", "status", "--json"))["pools"]


def test_the_image_has_every_library_and_certificates(bundle):
    assert int(in_image(bundle, "python3", "-c", IMPORT_EVERY_EXTENSION)) > 100


def test_the_image_loads_nvml_from_where_the_runtime_puts_it(bundle):
    root = bundle / "rootfs"
    nvml = Nvml(root / "tmp", Gpu())
    variables = {name: value.removeprefix(str(root)) for name, value in nvml.env.items()}
    [libraries] = root.glob("usr/lib/*-linux-gnu")
    shutil.copy(f"{variables.pop('LD_LIBRARY_PATH')}/libnvidia-ml.so.1", libraries)

    pools = json.loads(in_image(bundle, "headroom", "status", "--json", **variables))["pools"]

    assert "gpu" in [pool["kind"] for pool in pools]


def test_the_image_compiles_nothing_at_start(bundle):
    loaded = in_image(bundle, "sh", "-c", "python3 -v -c 'import headroom.daemon.loop' 2>&1").splitlines()
    sources = [line for line in loaded if line.startswith("# code object from")]

    assert len(sources) > 100
    assert [line for line in sources if ".pyc" not in line] == []


def test_docker_finds_the_image_in_the_same_archive(dist):
    archive = f"{dist}/headroom-{__version__}.oci.tar"
    name = f"{image.NAME}:{__version__}"
    config = json.loads(output("skopeo", "inspect", "--config", f"docker-archive:{archive}:{name}"))

    assert config == json.loads(output("skopeo", "inspect", "--config", f"oci-archive:{archive}"))


def test_the_chart_renders_as_the_checkouts_does_with_the_images_tag(dist):
    values = "image.repository=r,podMonitor.enabled=true,prometheusRule.enabled=true,dashboards.enabled=true"
    packaged, checkout = (
        output(tool("helm"), "template", "headroom", chart, f"--set={values}")
        for chart in (dist / f"headroom-{__version__}.tgz", CHART)
    )

    assert packaged == checkout
    assert f'image: "r:{__version__}"' in packaged


def test_the_workflow_passes_actionlint_and_publishes_only_a_tested_tag():
    workflow = ROOT / ".github/workflows/ci.yaml"
    output(tool("actionlint"), f"-shellcheck={tool('shellcheck')}", workflow)
    jobs = yaml.safe_load(workflow.read_text())["jobs"]

    assert {"run": ".ci/run"} in jobs["test"]["steps"]
    assert (jobs["publish"]["needs"], jobs["publish"]["if"]) == ("test", "github.ref_type == 'tag'")
