"""Printing lines, tables and errors. Light to import."""

import os
import sys
from typing import TYPE_CHECKING

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.failures import explain
from driftbench_assets.report.text_tables import Format, printable, render

if TYPE_CHECKING:
    import polars as pl


def say(text: object, aside: bool = False) -> None:
    """`aside` is for standard error."""
    print(printable(str(text)), file=sys.stderr if aside else sys.stdout, flush=True)


def print_frame(frame: "pl.DataFrame", output: Format) -> None:
    if output in ("table", "markdown") and frame.height:
        frame = frame.select(column for column in frame if column.null_count() < frame.height)
    print(render(frame.columns, frame.rows(), output))


def report_failure(error: Exception) -> int:
    """Prints it, and returns the exit code."""
    if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    say(f"Error: {explain(error)}", aside=True)
    return error.exit_code if isinstance(error, DriftBenchError) else 1
