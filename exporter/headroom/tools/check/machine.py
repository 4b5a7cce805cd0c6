"""The machine that a start is held against: this one, except where a flag or the start says otherwise."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from os import environ

from headroom.analysis.fit.machine import machine_of
from headroom.analysis.fit.plan import Machine
from headroom.core.facts.models import Room
from headroom.core.launch import Plan
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import format_size
from headroom.core.weights import Model
from headroom.tools.check.hardware import Card, InstanceType, parse_gpu, parse_instance
from headroom.tools.check.options import CheckOptions
from headroom.tools.check.start import PLACEHOLDER, Start

MEMORY_LIMIT = PoolId("cgroup", "limit")


def with_selected_hardware(options: CheckOptions, start: Start) -> CheckOptions:
    """Take the card or the instance type that a pod selects, unless a flag gives one."""
    if options.instance or options.gpu or options.gpu_memory is not None or options.neuron_memory is not None:
        return options
    with suppress(ValueError):
        return replace(options, instance=parse_instance(start.instance or ""))
    with suppress(ValueError):
        return replace(options, gpu=parse_gpu(start.gpu or ""))
    return options


def whole_instance(instance: InstanceType) -> Machine:
    card = instance.card
    return Machine(
        memory=(Room(HOST_MEMORY, instance.memory_bytes, instance.memory_bytes),),
        devices=card.rooms(instance.device_pools) if card else (),
        neuron_cores=instance.cards * card.neuron_cores if card else 0,
    )


@dataclass(frozen=True, slots=True)
class Placement:
    """A start, and all that is said of where it is to run."""

    start: Start
    environment: Mapping[str, str]  # What is stated for its server.
    options: CheckOptions
    snapshot: Callable[[], Snapshot]  # Of this machine.

    def _card(self) -> Card | None:
        options = self.options
        if options.gpu_memory is not None:
            return Card("gpu", options.gpu_memory)
        if options.neuron_memory is not None:
            return Card("neuron", options.neuron_memory)
        return options.instance.card or Card("gpu", 0) if options.instance else options.gpu

    def _visible_gpus(self) -> str | None:
        visible = self.environment.get("CUDA_VISIBLE_DEVICES")
        return None if visible is None or PLACEHOLDER.search(visible) else visible

    def _allotted(self, plan: Plan) -> int | None:
        """How many devices it is given. One that needs a device and asks for none gets it some other way."""
        count = self.options.devices or self.start.devices
        if count == 0 and plan.loader.needs_device and not self.start.runs_here:
            count = None
        if (visible := self._visible_gpus()) is None:
            return count
        named = 0 if visible in ("", "-1") else visible.count(",") + 1
        return named if count is None else min(count, named)

    def _here(self, model: Model) -> Machine:
        snapshot, start = self.snapshot(), self.start
        cgroup, visible = None, start.device_ids or self._visible_gpus()
        if start.image is None:
            cgroup = next((pool for pool in snapshot.pools if pool.kind == "cgroup"), None)
            visible = environ.get("CUDA_VISIBLE_DEVICES") if visible is None else visible
        return machine_of(snapshot, cgroup, visible, neuron=model.format == "neuron")

    def _with_devices(self, here: Machine, plan: Plan) -> Machine:
        card, count, instance = self._card(), self._allotted(plan), self.options.instance
        if card is None and count == 0:
            return replace(here, devices=(), devices_unknown=False, neuron_cores=0)
        if card is None and self.start.runs_here:
            is_missing = self.start.image is not None and not here.devices  # It asks for GPUs all the same.
            return replace(
                here, devices=here.devices[:count], devices_unknown=here.devices_unknown or is_missing
            )
        if card is None:
            return replace(here, devices=(), devices_unknown=True, neuron_cores=0)
        if instance:
            count = instance.device_pools if count is None else min(count, instance.device_pools)
        elif count is None:  # A server that takes its whole share of a device cannot put two copies on one.
            count = plan.local_shards if plan.loader.preallocates and self.start.args else plan.shards
        devices = card.rooms(count if card.pool_bytes else 0, self.options.gpu_free)
        cores = len(devices) * card.neuron_cores // card.pools
        return replace(here, devices=devices, devices_unknown=False, neuron_cores=cores)

    def _memory(self, here: Machine) -> tuple[Room, ...]:
        options, start = self.options, self.start
        limit = (Room(MEMORY_LIMIT, start.memory_bytes, start.memory_bytes),) if start.memory_bytes else ()
        if options.host_memory is not None:
            return Room(HOST_MEMORY, options.host_memory, options.host_memory), *limit
        if options.instance:
            return *whole_instance(options.instance).memory, *limit
        # A manifest is usually checked far from where it will run.
        return limit if not start.runs_here or (start.name and limit) else (*here.memory, *limit)

    def machine(self, model: Model, plan: Plan) -> Machine:
        here = self._here(model) if self.start.runs_here else Machine()
        is_own_disk = (
            self.options.disk_space is None and self.options.instance is None and self.start.image is None
        )
        return replace(
            self._with_devices(here, plan),
            memory=self._memory(here),
            volumes=here.volumes if is_own_disk else (),
        )

    def assumed(self, machine: Machine) -> list[str]:
        options, notes = self.options, []
        if machine.devices and (options.gpu or options.instance):
            size, kind = format_size(machine.devices[0].capacity), machine.devices[0].pool.kind
            notes.append(f"Each device has {size} that a server can use; --{kind}-memory sets another.")
        if options.instance and options.host_memory is None:
            notes.append(f"All the RAM of {options.instance.name} is free, though its system will take some.")
        if machine.devices and self.start.devices == 0 and not options.devices:
            notes.append("It is given GPUs, though it asks for none.")
        if not machine.devices and self.start.devices == 0 and (options.gpu or options.gpu_memory):
            notes.append("It has no GPU, since its container asks for none.")
        if not machine.memory:
            notes.append(
                "It has no memory limit, so its RAM is its node's: give --host-memory or --instance."
            )
        return notes
