"""The overload, in a guest whose kernel holds the daemon to the sidecar's memory limit."""

import json
from pathlib import Path

import yaml

from headroom.core.units import parse_size
from rigs.guest import Guest
from rigs.guest_daemon import GuestCgroup

SIDECAR = Path(__file__).parents[2] / "deploy/kubernetes/components/sidecar/patch.yaml"


def sidecar_limit():
    [sidecar] = yaml.safe_load(SIDECAR.read_text())["spec"]["template"]["spec"]["initContainers"]
    return parse_size(sidecar["resources"]["limits"]["memory"])


def overload_in_guest(folder, inputs, factor, seconds):
    """What `rigs.overload` reports, with the kernel's count of OOM kills under the limit."""
    with Guest(folder, memory_mib=4096) as guest:
        cgroup = GuestCgroup(guest, "/sidecar", sidecar_limit()).directory
        command = f"python -m rigs.overload {inputs} /scratch/work {factor} {seconds} {cgroup}"
        result = json.loads(guest.run(command, timeout=seconds + 900))
        events = dict(line.split() for line in guest.run(f"cat {cgroup}/memory.events").splitlines())
    return result | {"oom_kills": int(events["oom_kill"])}
