"""Say what ran out, from a log.

Reads any text that a server, the kernel or Kubernetes printed: plain, JSON lines, `kubectl logs`,
`kubectl describe`, `dmesg` or a CloudWatch export, gzipped or not.

  headroom explain server.log
  kubectl logs --previous my-pod | headroom explain -
"""

import argparse
import json

from headroom.cli.render.explain import as_json, as_text
from headroom.core.errors import InputError
from headroom.errorlogs.explain import explain_file
from headroom.servers.registry import SERVER_SIGNATURES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a log, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line, one for each file")


def run(args: argparse.Namespace) -> int:
    unreadable = []
    for position, file in enumerate(args.files):
        try:
            explanation = explain_file(file, SERVER_SIGNATURES)
        except InputError as error:
            unreadable.append(str(error))
            if args.json:
                print(json.dumps({"file": file, "error": str(error)}))
            continue
        if args.json:
            print(json.dumps(as_json(explanation)))
        else:
            print(("\n" if position > len(unreadable) else "") + as_text(explanation))
    if unreadable:
        raise InputError("; ".join(unreadable))
    return 0
