"""Expected failures. Each message names the cause and the remedy; the CLI prints it with no traceback."""


class DriftBenchError(Exception):
    """The work failed."""

    exit_code = 1


class InputError(DriftBenchError):
    """Bad input or usage."""

    exit_code = 2


class RefusedError(DriftBenchError):
    """A gate, the lock or the budget said no."""

    exit_code = 3
