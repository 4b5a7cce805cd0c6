"""When the forecaster's history is loaded and saved."""

import logging
from pathlib import Path

from headroom.analysis.assessment import Analysis
from headroom.storage.forecasts import HistoryFile

FIRST_SAVE_SECONDS = 5.0  # Early, so that a crash loop keeps some history and a bad directory is soon known.
SAVE_SECONDS = 60.0

log = logging.getLogger(__name__)


class HistoryKeeper:
    """Loads the forecaster's history at start, and saves it periodically and at exit.

    It does nothing without a state directory.
    """

    def __init__(self, state_dir: Path | None, analysis: Analysis, now: float) -> None:
        self._file = HistoryFile(state_dir) if state_dir else None
        self._analysis = analysis
        self._save_at = now + FIRST_SAVE_SECONDS

    def restore(self) -> None:
        if self._file and (data := self._file.load()) is not None:
            try:
                self._analysis.pools.restore(data)
            except ValueError as error:
                log.warning("starting without the saved history: %s", error)

    def save_if_due(self, now: float) -> None:
        if self._file and now >= self._save_at:
            self._save_at = now + SAVE_SECONDS
            self._file.save(self._analysis.pools.dump())

    def close(self) -> None:
        if self._file:
            self._file.save(self._analysis.pools.dump())
            self._file.close()
