"""Whether the port is free, and who would hear of an alert. Nothing is sent."""

import errno
import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headroom.config.schema import Address, parse_address
from headroom.core.check_result import Result
from headroom.sources import procfs
from headroom.tools.doctor.result import Inspection

_LISTENING = b"0A"
_ELSEWHERE = "choose another address with --listen"


def check_listen(view: Inspection) -> Iterator[Result]:
    address = parse_address(view.config.listen)
    try:
        with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(address)
    except (OSError, TypeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            yield _in_use(view.config.paths.proc, address)
        else:
            yield Result(
                "gap", f"cannot listen on {address}: {getattr(error, 'strerror', error)}", _ELSEWHERE
            )
    else:
        yield Result("ok", f"{address} is free")
    if _is_loopback(address.host) and view.place in ("container", "sidecar", "daemonset"):
        text = "it listens on loopback, where Prometheus and the kubelet cannot reach it"
        yield Result("note", text, f"set HEADROOM_LISTEN=:{address.port}")


def check_delivery(view: Inspection) -> Iterator[Result]:
    delivery = view.config.delivery
    if count := len(delivery.alertmanagers) + len(delivery.webhooks) + len(delivery.slack):
        fix = "try them with `headroom notify`, given the same --config and flags"
        yield Result("note", f"receivers set, but not contacted: {count}", fix)
    else:
        yield Result("absent", "alerts go only to the log and the metrics", "add --alertmanager or --slack")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _in_use(proc: Path, address: Address) -> Result:
    for pid in _listeners(proc, address.port):
        with suppress(OSError, ValueError):
            words = procfs.argv(proc, pid)[:3]
            if any(word.endswith(("headroom", "headroom/tools/run/watch.py")) for word in words):
                return Result("ok", f"headroom is listening on {address}")
            return Result("gap", f"{address} is taken by {procfs.stat(proc, pid).name} ({pid})", _ELSEWHERE)
    return Result(
        "note", f"{address} is in use by a hidden process", f"unless that is headroom, {_ELSEWHERE}"
    )


def _listeners(proc: Path, port: int) -> Iterator[int]:
    sockets = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for fields in map(bytes.split, procfs.read_bytes(proc / "self/net" / table).splitlines()[1:]):
                if fields[3] == _LISTENING and fields[1].endswith(b":%04X" % port):
                    sockets.add(f"socket:[{int(fields[9])}]")
    for pid in filter(str.isdigit, os.listdir(proc)):
        with suppress(OSError):
            for descriptor in os.listdir(f"{proc}/{pid}/fd"):
                with suppress(OSError):
                    if os.readlink(f"{proc}/{pid}/fd/{descriptor}") in sockets:
                        yield int(pid)
