"""Turns a failure into its message and exit code."""

import errno
import os
import sys
import traceback
from collections.abc import Iterator

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.report.text_tables import printable

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite reports a full disk in words, and some failed writes only as an I/O error.
_NO_SPACE_WORDS = ("database or disk is full", "disk I/O error", "No space left on device")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Dagster raises a step's error again from its own wrapper, so the chain can be a circle."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _explain(error: Exception) -> str:
    if isinstance(error, DriftBenchError):
        return str(error)
    for cause in _causes(error):
        if getattr(cause, "errno", None) in _NO_SPACE or any(
            words in str(cause) for words in _NO_SPACE_WORDS
        ):
            return "The disk is full. Nothing stored was damaged: free some space and run again."
    if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        return f"This locale cannot spell {error.object!r}. Set PYTHONUTF8=1, or use a UTF-8 locale."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return "This is a fault in DriftBench; please report it.\n" + "".join(traceback.format_exception(error))


def report_failures(error: Exception) -> int:
    if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    errors = list(error.exceptions) if isinstance(error, ExceptionGroup) else [error]
    for message in dict.fromkeys(map(_explain, errors)):
        print(f"Error: {printable(message)}", file=sys.stderr)
    return max(each.exit_code if isinstance(each, DriftBenchError) else 1 for each in errors)
