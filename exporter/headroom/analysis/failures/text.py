"""A failure's report, and the answer of `/readyz`, as text."""

from datetime import datetime, timezone
from http import HTTPStatus

from headroom.analysis.failures.readiness import Verdict
from headroom.analysis.failures.report import Failure, Usage
from headroom.core.text import printable
from headroom.core.units import MIB, format_amount, format_duration

TERMINATION_MESSAGE_BYTES = 4096  # The kubelet keeps no more.


def report_lines(failure: Failure, max_samples: int | None = None) -> list[str]:
    """The summary, then a labelled line for each part, the usage last. All are printable."""
    when = f"{datetime.fromtimestamp(failure.time, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    when += " (before headroom last started)" if failure.previous_run else ""
    when += f", {failure.count} times" if failure.count > 1 else ""
    lines = [failure.summary, f"Cause: {failure.cause} ({failure.certainty}), at {when}"]
    if failure.worker:
        lines.append(f"Worker: {failure.worker}")
    lines += [f"Evidence: {evidence}" for evidence in failure.evidence]
    lines += [f"Remedy: {remedy}" for remedy in failure.remedies]
    if usage := failure.usage:
        if usage.workers:
            held = (f"{name} {format_amount(size, usage.unit)}" for name, size in usage.workers.items())
            lines.append(f"Held by: {', '.join(held)}")
        lines.append(_usage_line(usage, failure.time, max_samples))
    return [printable(line) for line in lines]


def _usage_line(usage: Usage, end: float, max_samples: int | None) -> str:
    scale, unit = (MIB, "MiB") if usage.unit == "bytes" else (1, usage.unit)
    samples = usage.samples[-max_samples:] if max_samples else usage.samples
    series = " ".join(f"{sample.time - end:+.1f}s={sample.used / scale:.0f}" for sample in samples)
    return f"Usage of {usage.id}, in {unit} of {usage.limit / scale:.0f}: {series}"


def termination_message(failure: Failure) -> bytes:
    """The report, with as many of its last samples as fit."""
    samples = len(failure.usage.samples) if failure.usage else 1
    while True:
        message = ("\n".join(report_lines(failure, samples)) + "\n").encode()
        if len(message) <= TERMINATION_MESSAGE_BYTES or samples == 1:
            return message[:TERMINATION_MESSAGE_BYTES].decode(errors="ignore").encode()
        samples = samples * 3 // 4


def readiness_answer(verdict: Verdict, now: float) -> tuple[HTTPStatus, str]:
    """The status and body of `/readyz`."""
    if verdict.is_ready(now):
        return HTTPStatus.OK, "ready: no repeated failures"
    wait = format_duration(verdict.unready_until - now)
    text = f"not ready: {printable(verdict.reason)} Ready again in {wait}, unless it fails again."
    return HTTPStatus.SERVICE_UNAVAILABLE, text
