"""Reads one line of neuron-monitor's JSON. Fields that are not named here are skipped unparsed."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated

import msgspec

from headroom.core.text import printable
from headroom.sources.base import Reading, SourceError
from headroom.sources.neuron.usage import (
    DEVICE_PARTS,
    HOST_PARTS,
    CoreUsage,
    DeviceUsage,
    add_up,
    identify_chip,
    to_reading,
)

MAX_QUOTED_LENGTH = 200

_Bytes = Annotated[int, msgspec.Meta(ge=0)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=128)]


class _Breakdown(msgspec.Struct):
    host: dict[str, _Bytes] | None = None
    neuroncore_memory_usage: dict[int, dict[str, _Bytes]] | None = None


class _Used(msgspec.Struct):
    host: _Bytes
    neuron_device: _Bytes
    usage_breakdown: _Breakdown | None = None


class _Memory(msgspec.Struct):
    neuron_runtime_used_bytes: _Used | None = None
    error: str = ""


class _Groups(msgspec.Struct):
    memory_used: _Memory | None = None


class _Runtime(msgspec.Struct):
    pid: int
    report: _Groups | None = None
    error: str = ""


class _Hardware(msgspec.Struct):
    neuron_device_count: _Count = 0
    neuroncore_per_device_count: _Count = 0  # Logical cores, which is also how usage is numbered.
    neuron_device_type: str = ""
    neuron_device_memory_size: _Bytes = 0
    error: str = ""


class _Instance(msgspec.Struct):
    instance_type: str = ""


class _Report(msgspec.Struct):
    neuron_hardware_info: _Hardware
    neuron_runtime_data: list[_Runtime] | None = None
    instance_info: _Instance | None = None


def quote(text: str) -> str:
    return printable(text.strip()[:MAX_QUOTED_LENGTH])


def parse_report(line: bytes) -> Reading:
    try:
        report = msgspec.json.decode(line, type=_Report)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SourceError(f"neuron-monitor's report cannot be read: {quote(str(error))}") from None
    hardware = report.neuron_hardware_info
    per_device = hardware.neuroncore_per_device_count
    if not (hardware.neuron_device_count and per_device):
        raise SourceError(f"neuron-monitor finds no device: {quote(hardware.error) or 'it gives no reason'}")

    cores: list[dict[int, Counter[str]]] = [{} for _ in range(hardware.neuron_device_count * per_device)]
    host: Counter[str] = Counter()
    for runtime in report.neuron_runtime_data or ():
        used = _used_by(runtime)
        breakdown = used.usage_breakdown or _Breakdown()
        host_parts = _categorise(breakdown.host or {}, HOST_PARTS)
        host_parts["uncategorized"] += max(used.host - host_parts.total(), 0)
        host.update(host_parts)
        for core, parts in _split_by_core(used.neuron_device, breakdown).items():
            if not 0 <= core < len(cores):
                raise SourceError(f"neuron-monitor reports NeuronCore {core}, but counts {len(cores)}")
            cores[core][runtime.pid] = parts

    chip = identify_chip(_chip_name(report), hardware.neuron_device_memory_size)
    usage = [_core_usage(by_pid) for by_pid in cores]
    devices = [
        DeviceUsage(number, chip, usage[number * per_device : (number + 1) * per_device])
        for number in range(hardware.neuron_device_count)
    ]
    return to_reading(devices, host)


def _chip_name(report: _Report) -> str:
    """Older releases name only the instance type, such as `trn1n.32xlarge`."""
    family = re.match(r"[a-z]+[0-9]+", report.instance_info.instance_type if report.instance_info else "")
    return report.neuron_hardware_info.neuron_device_type or (family[0] if family else "")


def _used_by(runtime: _Runtime) -> _Used:
    memory = (runtime.report and runtime.report.memory_used) or _Memory()
    error = runtime.error or memory.error
    if error or memory.neuron_runtime_used_bytes is None:
        # Leaving this process out would show its memory as free.
        reason = quote(error) or "no memory is reported"
        raise SourceError(f"neuron-monitor cannot read process {runtime.pid}: {reason}")
    return memory.neuron_runtime_used_bytes


def _categorise(sizes: Mapping[str, int], known: tuple[str, ...]) -> Counter[str]:
    parts: Counter[str] = Counter()
    for name, size in sizes.items():
        parts[name if name in known else "uncategorized"] += size
    return parts


def _split_by_core(total: int, breakdown: _Breakdown) -> dict[int, Counter[str]]:
    listed = (breakdown.neuroncore_memory_usage or {}).items()
    cores = {core: _categorise(sizes, DEVICE_PARTS) for core, sizes in listed if any(sizes.values())}
    if total and not cores:
        raise SourceError("neuron-monitor gives no figure for each NeuronCore; upgrade aws-neuronx-tools")
    # The monitor has fewer categories than the driver. What it leaves out is on the cores in use.
    rest = total - sum(parts.total() for parts in cores.values())
    if rest > 0:
        for parts in cores.values():
            parts["uncategorized"] += rest // len(cores)
    return cores


def _core_usage(by_pid: Mapping[int, Counter[str]]) -> CoreUsage:
    parts = add_up(by_pid.values())
    return CoreUsage(sum(parts.values()), parts, {pid: held.total() for pid, held in by_pid.items()})
