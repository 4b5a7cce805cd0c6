"""Judges a model, a command or each server of a manifest. The command and the Python API both call this."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import fields, replace
from functools import partial

import msgspec

from headroom.analysis.fit.estimate import estimate
from headroom.analysis.fit.plan import Demand, Machine, worst
from headroom.analysis.fit.sizes import as_draft, splits_evenly
from headroom.config.load import load_config
from headroom.config.schema import Config
from headroom.core.errors import InputError
from headroom.core.launch import Launch, Plan
from headroom.core.snapshot import Snapshot
from headroom.core.weights import Model
from headroom.servers.registry import SERVERS
from headroom.servers.settings import DTYPES
from headroom.tools.check import disks, maxima
from headroom.tools.check.docker import read_docker_run
from headroom.tools.check.larger import smallest_instances
from headroom.tools.check.launch import ReadLaunch, find_launch, launch_as
from headroom.tools.check.machine import Placement, with_selected_hardware
from headroom.tools.check.models import find_draft, find_model, named_model
from headroom.tools.check.options import CheckOptions
from headroom.tools.check.result import CheckResult
from headroom.tools.check.start import Start
from headroom.weights.local import ArchiveOpener

MAX_SERVERS = 100
_MODEL_SETTINGS = (
    "server",
    "server_release",
    "quantize",
    "tensor_parallel",
    "workers",
    "context",
    "gpu_memory_fraction",
)
_NO_SERVER = (
    f"starts none of the servers that headroom knows ({', '.join(SERVERS)}); give --server to read it as one"
)


def _softened(demand: Demand) -> Demand:
    """A setting that cannot be seen may be the very one that makes the model fit."""
    is_refusal = demand.verdict == "does_not_fit" and demand.kind != "volume"
    return replace(demand, verdict="unknown") if is_refusal else demand


def _serves_model(read: ReadLaunch | None) -> bool:
    server = read and read.launch.plan.server
    return read is not None and not (server and SERVERS[server].general_purpose)


def _with_draft(launch: Launch, draft: Model) -> Launch:
    return replace(
        launch,
        plan=replace(launch.plan, draft=as_draft(draft, launch.plan)),
        unknown_flags=tuple(flag for flag in launch.unknown_flags if flag != launch.draft_flag),
    )


def _sample(config: Config) -> Snapshot:
    from headroom.sources.sampler import sample_once  # Slow, so it too is done while the model is read.

    # With no workers to follow, the only cgroup and mounts found are this process's own.
    return sample_once(
        msgspec.structs.replace(config, disable=(*config.disable, "workers", "descriptors", "tasks"))
    )


class Checker:
    """Raises InputError for bad input. This machine is sampled at most once."""

    def __init__(
        self, options: CheckOptions, open_archive: ArchiveOpener = lambda path: path.open("rb")
    ) -> None:
        self._options, self._open_archive = options, open_archive
        self._whole_config = load_config(options.config)
        self._config = self._whole_config.model
        self._sampling: Future[Snapshot] | None = None

    def _start_sampling(self) -> Future[Snapshot]:
        if self._sampling is None:
            sampler = ThreadPoolExecutor(1)
            self._sampling = sampler.submit(_sample, self._whole_config)
            sampler.shutdown(wait=False)
        return self._sampling

    def _snapshot(self) -> Snapshot:
        return self._start_sampling().result()

    def command(self, words: Sequence[str] = ()) -> CheckResult:
        """Judge a server's command or a `docker run`. With no words, judge the options alone."""
        if not words:
            return self._judge(Start(), ReadLaunch(Launch(Plan()), {}))
        start = read_docker_run(words) or Start(entrypoint=words[:1], args=words[1:])
        if (read := find_launch(start) or self._as_stated_server(start)) is None:
            raise InputError(f"the command {_NO_SERVER}")
        return self._judge(start, read)

    def manifest(self, file: str, only: str | None = None) -> Iterator[CheckResult]:
        """Judge each server in a file. One that cannot be judged is `unknown`, with the reason."""
        servers = self._servers_in(file, only)
        if len(servers) > MAX_SERVERS:
            raise InputError(f"{file}: more than {MAX_SERVERS} servers; choose among them with --only")
        models = {(named_model(start, read) or "").removeprefix("hf://") for start, read in servers if read}
        if self._options.model and len(models - {""}) > 1:
            names = ", ".join(str(start.name) for start, _ in servers)
            raise InputError(
                f"{file}: MODEL cannot stand for several models; give --only with one of {names}"
            )
        for start, read in servers:
            try:
                if start.problem or read is None:
                    raise InputError(start.problem or f"it {_NO_SERVER}")
                result = self._judge(start, read)
            except InputError as error:
                server = read.launch.plan.server if read else None
                result = CheckResult(
                    "unknown", None, (), (), name=start.name, server=server, problem=str(error)
                )
            yield result

    def _as_stated_server(self, start: Start) -> ReadLaunch | None:
        server = self._options.server or self._config.server
        return launch_as(start, server) if server else None

    def _servers_in(self, file: str, only: str | None) -> list[tuple[Start, ReadLaunch | None]]:
        """The known servers, and the other containers that are given a GPU or a model."""
        from headroom.tools.check.manifest import read_manifest  # Most checks have no manifest.

        starts = read_manifest(file)
        chosen = [start for start in starts if not only or f"/{only}/".lower() in f"/{start.name}/".lower()]
        if not chosen:
            raise InputError(
                f"{file}: nothing is called {only}; it has {', '.join(str(s.name) for s in starts[:20])}"
            )
        found = [(start, find_launch(start)) for start in chosen]
        servers = [(s, read) for s, read in found if _serves_model(read) or s.serves_model or s.devices]
        if not servers and (self._options.model or self._options.server):
            servers = [(start, read) for start, read in found if read or len(found) == 1]
        if not servers:
            raise InputError(f"{file}: it {_NO_SERVER}")
        return [(start, read or self._as_stated_server(start)) for start, read in servers]

    def _plan(self, launch: Launch) -> Plan:
        """The flags, over the configuration, over the command."""
        options = self._options
        flags = {name: value for name in _MODEL_SETTINGS if (value := getattr(options, name))}
        plan = msgspec.structs.replace(self._config, **flags).applied_to(launch.plan)
        return replace(
            plan,
            dtype=DTYPES[options.dtype] if options.dtype else plan.dtype,
            sequences=options.sequences or plan.sequences,
            batch_size=options.batch_size or plan.batch_size,
        )

    def _plan_on(self, launch: Launch, model: Model, machine: Machine) -> Plan:
        """The plan, completed with the devices that are there, as the daemon completes it."""
        plan = self._plan(launch)
        if launch.forks_after_loading:
            plan = replace(plan, workers=1)
        is_split_stated = self._options.tensor_parallel or self._config.tensor_parallel
        if launch.shards_over_all_gpus and not is_split_stated and len(machine.devices) > plan.workers:
            plan = replace(plan, tensor_parallel=len(machine.devices) // plan.workers)
        return plan

    def _judge(self, start: Start, read: ReadLaunch) -> CheckResult:
        options, launch = with_selected_hardware(self._options, start), read.launch
        if launch.plan_without_devices and start.devices == 0 and not options.devices:
            launch = replace(launch, plan=launch.plan_without_devices)
        if draft := find_draft(start, read, launch.plan):
            launch = _with_draft(launch, draft)
        stated = self._plan(launch)
        if start.runs_here:
            self._start_sampling()
        found = find_model(start, read, stated, options, self._config, self._open_archive)
        model, placement = found.model, Placement(start, read.environment, options, self._snapshot)
        if model.shape and not splits_evenly(model, stated):
            raise InputError(
                f"{(stated.loader.parallel_remedy or '--tensor-parallel {}').format(stated.tensor_parallel)} "
                f"does not divide the model's {model.shape.heads} attention heads and {model.shape.kv_heads} "
                "key-value heads, so no server would load it"
            )
        writes = disks.planned_writes(placement, found, stated, options.copy_to or self._config.copy_to)
        machine = disks.less_files_in_memory(placement.machine(model, stated), start, writes)
        plan = self._plan_on(launch, model, machine)
        # A volume of no stated size is no reason to doubt a start that is judged from afar.
        unsized = [w for w in writes if not w.volume and (start.image is not None or options.instance)]
        base = estimate(model, plan, machine, [write for write in writes if write not in unsized])

        shm = list(disks.shm_demands(start, plan))
        demands = (*(map(_softened, base.demands) if read.unresolved else base.demands), *shm)
        is_short = any(d.verdict == "does_not_fit" and d.kind in ("gpu", "neuron", "host") for d in demands)
        larger, unshared = [], replace(plan, copies_weights=True)  # As for remedies.
        if is_short and (options.instance or options.gpu):
            kind = next((d.kind for d in demands if d.kind in ("gpu", "neuron")), None)
            larger = smallest_instances(model, partial(self._plan_on, launch, model), options.instance, kind)
        return replace(
            CheckResult(**{field.name: getattr(base, field.name) for field in fields(base)}),
            verdict=worst(demand.verdict for demand in demands),
            demands=demands,
            remedies=(
                *base.remedies,
                *(remedy for _, remedy in larger),
                *(disks.shm_remedy(start) for demand in shm if demand.verdict != "fits"),
            ),
            assumed=(
                *base.assumed,
                *placement.assumed(machine),
                *(f"There is room for {write}; --disk-space checks that." for write in unsized),
            ),
            name=start.name,
            model=found.name,
            server=plan.server,
            max_context_tokens=maxima.max_context_tokens(model, unshared, machine),
            max_sequences=maxima.max_sequences(model, unshared, machine),
            max_workers=maxima.max_workers(model, unshared, machine),
            instance_types=tuple(name for name, _ in larger),
            unknown_flags=launch.unknown_flags,
            unresolved=read.unresolved,
        )
