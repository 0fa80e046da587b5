"""Replies that are of no use to whoever asked, such as a judge's that is not JSON.

A model that gives hardly any other is stopped. They stay in the ledger, which notes them as part of that
failure, so that the calls can be made again under another key once its cause is mended.
"""

from collections import Counter
from collections.abc import Sequence

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.llm.types import Call, Reply

NOTE = "unusable replies"
NEARLY_ALL = 0.9
_FEWEST_CALLS = 24
_FEWEST_AT_THE_END = 4


def nearly_all(failed: Sequence[bool]) -> bool:
    """For a whole set of calls, such as a cell's."""
    return sum(failed) >= max(_FEWEST_AT_THE_END, NEARLY_ALL * len(failed))


class Watch:
    """One model's new replies in a run, to those calls that have a `fault`."""

    def __init__(self, name: str, concurrency: int) -> None:
        self._name, self._fewest = name, max(_FEWEST_CALLS, concurrency)
        self._faults: dict[str, str] = {}
        self._replies = 0
        self._stopped = False

    def add(self, call: Call, reply: Reply) -> None:
        if call.fault is None:
            return
        self._replies += 1
        if fault := call.fault(reply):
            self._faults[reply.call_id] = fault
        if len(self._faults) >= max(self._fewest, NEARLY_ALL * self._replies):
            self._stopped = True
            ((commonest, _),) = Counter(self._faults.values()).most_common(1)
            raise DriftBenchError(
                f"Model {self._name!r} is stopped: {len(self._faults):,} of its {self._replies:,} replies "
                f"could not be used. {commonest} Then run again: these calls will be asked afresh, and "
                "usable replies are kept."
            )

    def to_note(self) -> str:
        return " ".join(sorted(self._faults)) if self._stopped else ""
