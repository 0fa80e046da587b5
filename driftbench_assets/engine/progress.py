"""How a run tells its caller what it is doing."""

import sys
import time
from typing import Self

from rich import progress
from rich.console import Console

from driftbench_assets.report.text_tables import printable

_SECONDS_BETWEEN_LOG_LINES = 20


class Progress:
    """This one says nothing. `advance` can be called from another thread."""

    def say(self, text: str) -> None:
        """A note or a warning."""

    def begin(self, label: str, total: int) -> None:
        """A new piece of work, of `total` units."""

    def advance(self) -> None:
        """One unit is done."""


class ProgressDisplay(Progress):
    """A bar on a terminal; in a log, a line now and then. Both go to standard error."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("Reading the study", total=1)
        self._label, self._done, self._total, self._logged_at = "", 0, 0, 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def begin(self, label: str, total: int) -> None:
        self._label, self._done, self._total = label, 0, total
        self._bar.reset(self._task, description=label, total=total)
        self._log()

    def advance(self) -> None:
        self._done += 1
        self._bar.advance(self._task)
        if time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            self._log()

    def _log(self) -> None:
        self._logged_at = time.monotonic()
        if not self._console.is_terminal:
            self.say(f"{self._label}: {self._done:,} of {self._total:,}")
