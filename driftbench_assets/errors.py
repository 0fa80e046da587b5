"""Expected failures. Each message names the cause and the remedy; the CLI prints it with no traceback."""

from typing import Any


class DriftBenchError(Exception):
    """The work failed."""

    exit_code = 1
    findings: Any = None
    """From `Study.run`: the `Findings` of the parts that did finish, if a report was made."""


class InputError(DriftBenchError):
    """Bad input or usage."""

    exit_code = 2


class RefusedError(DriftBenchError):
    """A gate, the lock or the budget said no."""

    exit_code = 3


class ApplicationError(DriftBenchError):
    """The function of a `python` model failed. The run calls that model no more."""

    model = ""


class OutdatedWarning(UserWarning):
    """The rows of a query do not answer for the whole of today's study."""
