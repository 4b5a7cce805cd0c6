"""`headroom.explain`."""

import os

from headroom.api.arguments import PathName
from headroom.errorlogs.explain import explain_file
from headroom.servers.registry import SERVER_SIGNATURES
from headroom.tools.explain import ExplainResult, result_of


def explain(file: PathName) -> ExplainResult:
    """Say what ran out, from a log, which may be gzipped. Raise InputError if it cannot be read."""
    return result_of(explain_file(os.fspath(file), SERVER_SIGNATURES))
