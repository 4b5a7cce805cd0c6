"""Progress on standard error, for work that turns out to be long."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from headroom.core.text import printable

BAR_DELAY_SECONDS = 1
REDRAW_SECONDS = 0.1
LOG_INTERVAL_SECONDS = 5


class ProgressLine:
    """A terminal gets a progress bar after a second; a log gets a line every five seconds."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bar: Progress | None = None
        delay = BAR_DELAY_SECONDS if self._console.is_interactive else LOG_INTERVAL_SECONDS
        self._due = time.monotonic() + delay

    def show(self, doing: str, share: float) -> None:
        """Report that `share` of the work is done. 0 shows activity without a percentage."""
        if time.monotonic() < self._due:
            return
        doing = printable(doing if len(doing) <= 44 else f"{doing[:20]}...{doing[-21:]}")
        if self._console.is_interactive:
            self._due = time.monotonic() + REDRAW_SECONDS
            self._draw(doing, share)
        else:
            self._due = time.monotonic() + LOG_INTERVAL_SECONDS
            self._console.out(f"headroom: {doing}" + (f": {share:.0%}" if share else ""), highlight=False)

    def clear(self) -> None:
        """Erase the bar. A later `show` draws a new one."""
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _draw(self, doing: str, share: float) -> None:
        if self._bar is None:
            self._bar = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task(doing, total=None)
            self._bar.start()
        task = self._bar.task_ids[0]
        self._bar.update(task, description=doing, completed=share, total=1 if share else None, refresh=True)
