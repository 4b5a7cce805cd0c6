"""What can be checked of the image and the Compose file without a container engine."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from headroom.config.load import load_config
from rigs.kubernetes_tools import tool

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "deploy/docker"


def test_the_wheel_builds_from_what_the_image_copies(tmp_path):
    lines = (DOCKER / "Dockerfile").read_text().splitlines()
    copied = [
        name
        for line in lines
        if line.startswith("COPY") and "--from" not in line
        for name in line.split()[1:-1]
    ]
    let_in = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    assert sorted(copied) == sorted(let_in)
    for name in copied:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)

    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True)

    with zipfile.ZipFile(*tmp_path.glob("dist/*.whl")) as wheel:
        assert {"headroom/cli/__init__.py", "headroom/runbooks/HeadroomRanOut.md"} <= set(wheel.namelist())


@pytest.mark.extended
def test_the_compose_services_agree_with_each_other(tmp_path):
    files = ("-f", DOCKER / "compose.yaml", "-f", DOCKER / "compose.nvidia.yaml")
    services = json.loads(
        subprocess.check_output([tool("docker-compose"), *files, "config", "--format=json"])
    )["services"]
    mounted = {
        mount["target"]: Path(mount["source"])
        for service in services.values()
        for mount in service["volumes"]
        if mount["type"] == "bind"
    }
    addresses = {name: f"{name}:{service['ports'][0]['target']}" for name, service in services.items()}
    assert all(source.exists() for source in mounted.values())
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}

    for name in ("prometheus.yml", "rules.yaml"):
        shutil.copy(mounted[f"/etc/prometheus/{name}"], tmp_path / name)
    subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yml"], check=True)
    subprocess.run(["amtool", "check-config", mounted["/etc/alertmanager/alertmanager.yml"]], check=True)

    daemon = load_config(environment=services["headroom"]["environment"])
    prometheus = yaml.safe_load((tmp_path / "prometheus.yml").read_text())
    assert prometheus["scrape_configs"][0]["static_configs"] == [
        {"targets": [addresses["headroom"]], "labels": {"host": daemon.identity.host}}
    ]
    assert daemon.delivery.alertmanagers[0].url == f"http://{addresses['alertmanager']}"
    source = yaml.safe_load(mounted["/etc/grafana/provisioning/datasources/prometheus.yaml"].read_text())
    assert source["datasources"][0]["url"] == f"http://{addresses['prometheus']}"
    provider = yaml.safe_load((mounted["/etc/grafana/provisioning/dashboards"] / "headroom.yaml").read_text())
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (mounted[provider["providers"][0]["options"]["path"]] / home.name).exists()
