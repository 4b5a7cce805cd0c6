"""Where each alert's runbook is."""

from pathlib import Path

from headroom.core.packaged import data_folder

RUNBOOKS_PATH = "/runbooks"  # Where the daemon serves them.


def runbook_folder() -> Path:
    return data_folder("runbooks", "alerts/runbooks")


def runbook_annotations(alert: str, base_url: str | None) -> dict[str, str]:
    """An alert's `runbook` annotation, and its `runbook_url` if the runbooks are published."""
    link = {"runbook_url": f"{base_url.rstrip('/')}/{alert}.md"} if base_url else {}
    return {"runbook": f"headroom runbook {alert}", **link}
