"""Serve in a pod, without ever taking the pod out of service.

Takes the flags and settings of `serve`. A bad one is left out, and a daemon that crashes is started again;
both show in the log and as HeadroomSourceDown. With `--ready-port PORT`, that port answers a readiness probe:
it fails only while a running daemon says that the server keeps failing.
"""

import argparse

from headroom.tools.sidecar.supervisor import supervise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Nothing looks like a flag to this parser, since refusing one would end the container.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="FLAGS", help="those of serve")


def run(args: argparse.Namespace) -> int:
    if {"-h", "--help"} & set(args.words):
        print(f"usage: headroom sidecar [--ready-port PORT] [flags of serve]\n\n{__doc__}")
        return 0
    return supervise(args.words)
