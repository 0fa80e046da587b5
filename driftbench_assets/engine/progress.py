"""How a run tells its caller what it is doing."""

import math
import sys
import time
from collections import deque
from typing import Self

from rich import progress
from rich.console import Console

from driftbench_assets.report.text_tables import printable

_SECONDS_BETWEEN_LOG_LINES = 20
_SECONDS_TO_FIND_THE_PACE = 3
_SECONDS_OF_PACE = 20
"""Quick calls finish first, so the pace of the whole step would promise too much."""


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
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("Reading the study", total=1, left="")
        self._label, self._done, self._total = "", 0, 0
        self._logged_at = 0.0
        self._done_at: deque[float] = deque()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def begin(self, label: str, total: int) -> None:
        is_new = label != self._label
        self._label, self._done, self._total = label, 0, total
        self._done_at.clear()
        self._bar.reset(self._task, description=printable(label), total=total, left="")
        if is_new:
            self._log(label)

    def advance(self) -> None:
        now = time.monotonic()
        self._done += 1
        self._done_at.append(now)  # Not from the start, which includes loading a model.
        while len(self._done_at) > 2 and now - self._done_at[1] > _SECONDS_OF_PACE:
            self._done_at.popleft()
        left = time_left(now - self._done_at[0], len(self._done_at) - 1, self._total - self._done)
        self._bar.update(self._task, completed=self._done, total=max(self._done, self._total), left=left)
        if self._done < self._total and now - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            done = f"{self._label}: {self._done:,} of {self._total:,}"
            self._log(f"{done}, {left}" if left else done)

    def _log(self, text: str) -> None:
        self._logged_at = time.monotonic()
        if not self._console.is_terminal:
            self.say(text)


def time_left(seconds: float, done: int, to_do: int) -> str:
    """At that pace. Nothing until there is a pace, since replies that come together show none."""
    if seconds < _SECONDS_TO_FIND_THE_PACE or not done or to_do <= 0:
        return ""
    left = seconds / done * to_do
    if left < 55:
        return f"about {5 * math.ceil(left / 5)} s left in this step"
    hours, minutes = divmod(round(left / 60), 60)
    span = f"{hours} h {minutes} min" if hours else f"{minutes} min"
    return f"about {span} left in this step"
