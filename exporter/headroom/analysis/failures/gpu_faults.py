"""Weighs an error line against the GPUs' faults, since a broken GPU also makes allocations fail."""

from collections.abc import Sequence
from dataclasses import replace

from headroom.analysis.failures.report import Failure, Usage
from headroom.analysis.failures.trail import was_tight
from headroom.core.evidence import Evidence
from headroom.core.facts.accelerators import GpuFault
from headroom.core.snapshot import Snapshot
from headroom.core.units import MINUTE

RELATED_SECONDS = MINUTE
MAX_FAULTS_CITED = 3


def weigh_gpu_faults(failure: Failure, line: Evidence, snapshot: Snapshot, gpus: Sequence[Usage]) -> Failure:
    """Cite recent faults in a failure's report. If one explains the error, the failure is only possible."""
    is_vague = failure.cause == "host_oom" and failure.certainty != "certain" and failure.usage is None
    if not (failure.cause == "gpu_oom" or is_vague):
        return failure
    known = snapshot.facts_of(GpuFault)
    # A GPU that was lost long ago says nothing of a server that runs on another.
    none_is_left = not any(gpu.id in snapshot.pools for gpu in gpus)
    faults = [f for f in known if snapshot.time - f.time <= RELATED_SECONDS or (f.is_lost and none_is_left)]
    faults.sort(key=lambda fault: not fault.is_fatal)
    cited = tuple(
        f"GPU {fault.device} had a fault: {fault.description}." for fault in faults[:MAX_FAULTS_CITED]
    )
    broken = {pool for fault in faults if fault.is_fatal for pool in fault.pools}
    is_short = "free_bytes" in line.fields or any(was_tight(gpu) for gpu in gpus if gpu.id not in broken)
    if is_short or not (faults and faults[0].is_fatal):
        return replace(failure, evidence=failure.evidence + cited)
    return replace(
        failure,
        certainty="possible",
        summary=f"GPU {faults[0].device} failed, and that may be the cause rather than a lack of memory.",
        evidence=(failure.evidence[0], *cited),
        remedies=(faults[0].remedy,),
    )
