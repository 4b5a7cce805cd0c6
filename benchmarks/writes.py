"""How soon the daemon names a deep, new directory on a large root filesystem, beside one `du` of it.

    unshare -rm python benchmarks/writes.py

The volume is an overlay of this machine's /usr with 256 MiB of room, filled at 2 % a second.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from headroom.config.volumes import Volumes
from headroom.core.clock import Clock
from headroom.core.facts.volumes import DirectoryWrites
from headroom.sources.sampler import Sampler
from headroom.sources.volumes.source import VolumesSource
from headroom.sources.writes import WritesSource

WRITER = """
import itertools, os, sys, time
os.makedirs(sys.argv[1])
os.chdir(sys.argv[1])
chunk = bytes(2**18)
for n in itertools.count():
    time.sleep(0.05)
    """
WRITERS = {
    "a shard, held open": "file = open('shard', 'wb') if n == 0 else file; file.write(chunk)",
    "files, each closed at once": "open(str(n), 'wb').write(chunk)",
}
PLACES = ("/.sagemaker/mms/models", "/lib/python3/dist-packages/a/models")
GIVE_UP_SECONDS = 40


def mount_volume(folder: Path) -> Path:
    room, root = folder / "room", folder / "root"
    room.mkdir()
    root.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", room], check=True)
    (room / "upper").mkdir()
    (room / "work").mkdir()
    layers = f"lowerdir=/usr,upperdir={room}/upper,workdir={room}/work"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", root], check=True)
    return root


def time_to_name(root: Path, place: str, statement: str) -> tuple[float, float]:
    """Seconds from the first write until a snapshot, taken once a second, has the name; and CPU seconds."""

    sampler = Sampler(
        [VolumesSource(Path("/proc"), Volumes(paths=(root,), discover=False)), WritesSource()], Clock()
    )
    sampler.sample()
    sampler.sample()
    writer = subprocess.Popen([sys.executable, "-c", WRITER + statement, f"{root}{place}"])
    began, spent = time.monotonic(), time.process_time()
    try:
        while time.monotonic() - began < GIVE_UP_SECONDS:
            time.sleep(1 - (time.monotonic() - began) % 1)
            if any(fact.directory == f"{root}{place}" for fact in sampler.sample().facts_of(DirectoryWrites)):
                return time.monotonic() - began, time.process_time() - spent
        return float("inf"), time.process_time() - spent
    finally:
        writer.kill()
        writer.wait()
        sampler.close()


def main() -> None:
    for place in PLACES:
        for name, statement in WRITERS.items():
            with tempfile.TemporaryDirectory() as folder:
                root = mount_volume(Path(folder))
                try:
                    seconds, cpu = time_to_name(root, place, statement)
                    print(f"{name:28}{place:38}named in {seconds:.1f} s, for {cpu:.2f} s of CPU", flush=True)
                    if (place, name) == (PLACES[-1], list(WRITERS)[-1]):
                        began = time.monotonic()
                        entries = subprocess.check_output(["du", "-s", "--inodes", root]).split()[0]
                        print(f"one du of its {int(entries):,} entries: {time.monotonic() - began:.1f} s")
                finally:
                    subprocess.run(["umount", "--lazy", root, f"{folder}/room"], check=True)


if __name__ == "__main__":
    main()
