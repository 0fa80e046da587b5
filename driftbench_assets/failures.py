"""Turns any failure into a message that a user can act on, and that holds no secret."""

import errno
import json
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, quote_plus

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.masking import SECRET_NAME, mask

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite reports a full disk in words, and some failed writes only as an I/O error.
_NO_SPACE_WORDS = ("database or disk is full", "disk I/O error", "No space left on device")
# Any `key` counts here, unlike among a log's fields. PWD and OLDPWD are the shell's folders.
_SECRET_VARIABLE = re.compile(rf"(?i)^(?!(?:OLD)?PWD$).*(?:{SECRET_NAME}|key|pass|auth)s?(?:_|$)")
_SHORTEST_SECRET = 6  # hiding a placeholder such as "x" would garble every message
_secrets: set[str] = set()


def keep_secret(values: Iterable[str | None]) -> None:
    """Has `redact` hide these for as long as the process lasts, since a user's modules may hold them."""
    _secrets.update(filter(None, values))


def hide(text: str, secrets: Iterable[str]) -> str:
    """Replaces each secret, also as Python, JSON or a URL would spell it."""
    spellings = set[str]()
    for secret in map(str.strip, secrets):
        # An error may quote only the token after "Bearer", or the password of an address.
        for part in (secret, *re.findall(r"^\w+ (\S+)$", secret), *re.findall(r"://[^/:]*:([^/]+)@", secret)):
            if len(part) >= _SHORTEST_SECRET:
                raw = os.fsencode(part)
                spellings |= {part, repr(part)[1:-1], json.dumps(part)[1:-1], quote(raw), quote_plus(raw)}
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, "[redacted]")
    return text


def redact(text: str, also: Iterable[str] = ()) -> str:
    """For text that an error quotes from the user's code or a server. Call it before shortening the text."""
    named = [value for name, value in dict(os.environ).items() if _SECRET_VARIABLE.search(name)]
    return mask(hide(text, [*_secrets, *named, *also]))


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
    trace = redact("".join(traceback.format_exception(error)))
    return f"This is a fault in DriftBench; please report it.\n{trace}"


def mask_messages(error: Exception) -> None:
    """Masks the messages of the error and of its causes, which a traceback shows too."""
    for cause in _causes(error):
        hidden = mask if isinstance(cause, DriftBenchError) else redact
        cause.args = tuple(hidden(each) if isinstance(each, str) else each for each in cause.args)


def as_one_error(errors: Sequence[Exception], findings: Any = None) -> DriftBenchError:
    """Of the kind with the highest exit code, and with every distinct message."""
    kinds = (type(error) if isinstance(error, DriftBenchError) else DriftBenchError for error in errors)
    combined = max(kinds, key=lambda kind: kind.exit_code)("\n".join(dict.fromkeys(map(explain, errors))))
    combined.findings, combined.__cause__ = findings, errors[0]
    return combined
