"""Runs headroom's image under a real kubelet, in QEMU. See docs/internals/kubelet.md."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from headroom import __version__
from release import ROOT
from rigs.kubelet import recordings
from rigs.kubelet.node import KubeletNode
from rigs.kubelet.observer import Observer
from rigs.kubelet.scenarios import SCENARIOS, Stage

OUTPUT = ROOT / "build/kubelet"


def parse():
    parser = argparse.ArgumentParser(prog="scripts/test-kubelet", description=__doc__)
    names = [scenario.workload.name for scenario in SCENARIOS]
    parser.add_argument("--only", action="append", choices=names, help="a scenario to run; all by default")
    parser.add_argument(
        "--boot", type=Path, metavar="FOLDER", help="only boot a node, and keep it until Ctrl-C"
    )
    parser.add_argument("--node", type=Path, metavar="FOLDER", help="use a node that --boot keeps")
    return parser.parse_args()


def save(stage, observer):
    for daemon, runs in list(observer.recordings.items()):
        recordings.save(OUTPUT / f"{daemon}{recordings.SUFFIX}", runs)
    for name, value in {"kubelet": stage.outcome, "sent": observer.said}.items():
        (OUTPUT / f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def play(node, chart, names):
    """Run the scenarios, and write what happened to OUTPUT."""
    observer = Observer(node.observer_port)
    stage = Stage(node, observer)
    stage.tear_down()
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    signal.signal(signal.SIGUSR1, lambda *_: save(stage, observer))
    with observer.listening():
        try:
            stage.set_up(chart)
            stage.play([scenario for scenario in SCENARIOS if not names or scenario.workload.name in names])
        finally:
            save(stage, observer)


def main():
    args = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        node = KubeletNode(args.node or args.boot or stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run([ROOT / "scripts/release", "--arch=amd64", f"--output={node.folder}/dist"], check=True)
        image, chart = (node.folder / f"dist/headroom-{__version__}.{end}" for end in ("oci.tar", "tgz"))
        if args.node:
            node.load(image)
        else:
            stack.enter_context(node.running(image))
        if args.boot:
            print(f"The node is ready: KUBECONFIG={node.folder}/kubeconfig", flush=True)
            signal.pause()
        play(node, chart, args.only)
    chosen = ["-k", " or ".join(args.only)] if args.only else []
    check = [sys.executable, "-m", "pytest", "tests/kubelet", *chosen]
    return subprocess.call(check, env=os.environ | {"KUBELET_RUN": str(OUTPUT)})


if __name__ == "__main__":
    sys.exit(main())
