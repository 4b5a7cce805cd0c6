"""Builds the wheel, the chart, the image and the systemd bundle. See docs/internals/releasing.md."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from release import LOCKS, ROOT, ReleaseError, artifacts, image, locking, version


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/release", description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="where to write; dist by default")
    parser.add_argument(
        "--arch", action="append", choices=image.MACHINES, help="of the image; all by default"
    )
    parser.add_argument("--tag", help="stop unless this git tag names the version, as v1.2.0 does")
    parser.add_argument("--locks", type=Path, default=LOCKS, help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", title="instead of building")
    commands.add_parser("lock", help="lock the newest dependencies")
    commands.add_parser("version", help="set the version everywhere").add_argument("number")
    return parser.parse_args(argv)


def run(args: argparse.Namespace) -> None:
    if args.command == "lock":
        locking.lock(args.locks.resolve())
    elif args.command == "version":
        version.write(args.number)
    else:
        if args.tag not in (None, f"v{version.read()}"):
            raise ReleaseError(f"the tag is {args.tag}, but the version is {version.read()}")
        if not shutil.which("dpkg-deb"):
            raise ReleaseError("the image needs dpkg-deb, from the package dpkg")
        # This machine's comes first, since `docker load` may take no other.
        native = image.this_architecture()
        architectures = sorted(set(args.arch or image.MACHINES), key=lambda name: name != native)
        print(*artifacts.build(args.output, architectures, args.locks), sep="\n")


if __name__ == "__main__":
    try:
        run(parse(sys.argv[1:]))
    except (ReleaseError, subprocess.CalledProcessError, OSError) as error:
        sys.exit(f"scripts/release: {error}")
