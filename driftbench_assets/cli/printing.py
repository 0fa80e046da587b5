"""Printing lines, tables and errors. Light to import."""

import os
import sys
from typing import TYPE_CHECKING, TextIO

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.failures import explain
from driftbench_assets.report.text_tables import Format, printable, render

if TYPE_CHECKING:
    import polars as pl


def say(text: object, file: TextIO | None = None) -> None:
    print(printable(str(text)), file=file, flush=True)


def reserve_stdout() -> TextIO:
    """Returns standard output. From now on, what the user's code or anything else prints goes to stderr."""
    results = sys.stdout
    if results is sys.__stdout__:  # Child processes and C libraries write to the descriptor.
        results = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
        os.dup2(2, 1)
    sys.stdout = sys.stderr
    return results


def print_frame(frame: "pl.DataFrame", output: Format, results: TextIO) -> None:
    if output in ("table", "markdown") and frame.height:
        frame = frame.select(column for column in frame if column.null_count() < frame.height)
    print(render(frame.columns, frame.rows(), output), file=results, flush=True)


def report_failure(error: Exception) -> int:
    """Prints it, and returns the exit code."""
    if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    say(f"Error: {explain(error)}", sys.stderr)
    return error.exit_code if isinstance(error, DriftBenchError) else 1
