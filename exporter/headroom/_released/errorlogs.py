"""The first release's log scanner, which knew every signature without being given any."""

from functools import partial

from headroom.errorlogs import explain, match, scan
from headroom.errorlogs.table import table_with
from headroom.servers.registry import SERVER_SIGNATURES

_TABLE = table_with(SERVER_SIGNATURES)

SIGNATURES = _TABLE.signatures
word_finders = _TABLE.word_finders
number_finders = _TABLE.number_finders
cued = _TABLE.cued
examine = partial(match.examine, _TABLE)


class ScannerOfAllSignatures(scan.Scanner):
    def __init__(self, *, patient: bool = False) -> None:
        super().__init__(SERVER_SIGNATURES, patient=patient)


def explain_file(file: str) -> explain.Explanation:
    return explain.explain_file(file, SERVER_SIGNATURES)
