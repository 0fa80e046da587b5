"""The verdict of one gate or check on one partition."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gate:
    name: str
    passed: bool
    value: float | None
    threshold: float | None
    detail: str
    """What was found; for a failure, the remedy too."""
    blocking: bool = True
    """A failed blocking gate stops everything downstream. Any other only warns."""
