"""Turns any failure into a message that a user can act on."""

import errno
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from driftbench_assets.errors import DriftBenchError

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


def explain(error: Exception) -> str:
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


def as_one_error(errors: Sequence[Exception], findings: Any = None) -> DriftBenchError:
    """Of the kind with the highest exit code, and with every distinct message."""
    kinds = (type(error) if isinstance(error, DriftBenchError) else DriftBenchError for error in errors)
    combined = max(kinds, key=lambda kind: kind.exit_code)("\n".join(dict.fromkeys(map(explain, errors))))
    combined.findings, combined.__cause__ = findings, errors[0]
    return combined
