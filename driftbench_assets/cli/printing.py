"""Printing for people: lines, tables and progress."""

import sys
import time
from collections.abc import Sequence
from typing import Literal, Self

import polars as pl
from rich import progress
from rich.console import Console

from driftbench_assets.report.text_tables import printable, render

FormatName = Literal["table", "csv", "json", "markdown"]
_SECONDS_BETWEEN_LOG_LINES = 20


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(render(columns, rows, "table"))


def print_frame(frame: pl.DataFrame, output: FormatName) -> None:
    if output in ("table", "markdown") and frame.height:
        frame = frame.select(column for column in frame if column.null_count() < frame.height)
    print(render(frame.columns, frame.rows(), output))


class ProgressDisplay:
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
