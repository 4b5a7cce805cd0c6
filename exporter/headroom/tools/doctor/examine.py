"""Samples with the daemon's own sources, and runs each check on what they found."""

import os
import pwd
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

from headroom.config.schema import Config
from headroom.core.check_result import Place, Result
from headroom.core.clock import Clock
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.notify.client import targets
from headroom.sources.base import Source
from headroom.sources.discover import pool_sources
from headroom.sources.models.source import ModelsSource
from headroom.sources.sampler import Sampler
from headroom.sources.vendor_registry import VENDORS
from headroom.tools.doctor import files, kubelet, network, processes, volumes
from headroom.tools.doctor.result import Check, DoctorReport, Inspection

CHECK_SECONDS = 15.0


def _check_settings(view: Inspection) -> Iterator[Result]:
    yield Result("ok", "they are valid, and the files with secrets can be read")


# A subject that is also a source's name can be turned off with `disable`.
CHECKS: Mapping[str, Callable[[Inspection], Iterator[Result]]] = {
    "settings": _check_settings,
    "processes": processes.check_processes,
    "workers": processes.check_workers,
    "host": processes.check_host,
    "cgroup": processes.check_cgroups,
    "volumes": volumes.check_volumes,
    "kubelet": kubelet.check_kubelet,
    **{name: vendor.check for name, vendor in VENDORS.items()},
    "models": files.check_models,
    "logs": files.check_logs,
    "state": files.check_state,
    "listen": network.check_listen,
    "delivery": network.check_delivery,
}
_NEED_NO_SAMPLE = {"settings", "logs", "state", "listen", "delivery"}


def examine(config: Config, place: Place, subjects: Collection[str]) -> DoctorReport:
    """Raise InputError for a setting that the daemon would refuse."""
    targets(config.delivery)
    if config.web_config:
        from headroom.web.security import WebSecurity

        WebSecurity(config.web_config)
    view = Inspection(
        config, place, Snapshot(0.0) if _NEED_NO_SAMPLE.issuperset(subjects) else _sample(config)
    )
    checks = tuple(
        Check(subject, result.state, printable(result.text), result.fix and printable(result.fix))
        for subject in CHECKS
        if subject in subjects
        for result in dict.fromkeys(_run(subject, view))  # Replicas of one model give the same result.
    )
    return DoctorReport(place, _user(), all(check.state != "gap" for check in checks), checks)


def _sample(config: Config) -> Snapshot:
    """Not the sources of requests: those would probe the server, and take the daemon's socket."""
    sources = pool_sources(config)
    models = None if "models" in config.disable else ModelsSource(config.paths.proc, config.model)
    sampler = Sampler([*sources, *filter(None, [models])], Clock())
    try:
        snapshot = sampler.sample(Source.deadline + 0.1)
        while not all(source.name in snapshot.sources for source in sources):
            time.sleep(0.5)
            snapshot = sampler.sample(Source.deadline + 0.1, everything=True)
        # Again, now that each has answered or is down: the models are found from the workers.
        snapshot = sampler.sample(ModelsSource.deadline + 0.1, everything=True)
        # They are read in the background, and a read that takes too long ends as that model's problem.
        while models and not (models.has_read_all or snapshot.is_down(models.name)):
            time.sleep(0.5)
            snapshot = sampler.sample(ModelsSource.deadline + 0.1, everything=True)
        return sampler.sample(ModelsSource.deadline + 0.1, everything=True)
    finally:
        sampler.close()


def _run(subject: str, view: Inspection) -> list[Result]:
    if subject in view.config.disable:
        return [Result("note", "turned off", f"remove {subject} from `disable`")]
    results: list[Result] = []

    def collect() -> None:
        try:
            for result in CHECKS[subject](view):
                results.append(result)
        except PermissionError as error:
            results.append(view.gap(f"could not be checked: {error}", "read_file"))
        except Exception as error:  # A check that did not finish has not passed.
            results.append(Result("gap", f"could not be checked: {error}"))

    # A path on a dead network mount must not hang the command.
    thread = threading.Thread(target=collect, daemon=True)
    thread.start()
    thread.join(CHECK_SECONDS)
    if thread.is_alive():
        return [
            *results,
            Result("gap", f"no answer within {CHECK_SECONDS:g} s", "look for a mount that hangs"),
        ]
    return results


def _user() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return str(os.geteuid())
