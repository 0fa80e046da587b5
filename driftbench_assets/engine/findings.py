"""What a run found, as its caller gets it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from driftbench_assets.engine import status
from driftbench_assets.engine.output_steps import REPORT, report
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.staleness import Staleness


@dataclass(frozen=True)
class Findings:
    """`str()` gives what `driftbench run` prints. The tables have the figures behind each line."""

    lines: list[str]
    """Any warnings, and then each answer with its size, its certainty and the next step."""
    report: Path
    new_calls: int
    spent_usd: float
    """By the study in all, not by this run alone."""
    text: str = field(repr=False)

    @property
    def details(self) -> list[str]:
        """Every estimate with its interval, as `driftbench run --details` adds."""
        lines: list[str] = json.loads(self.report.with_suffix(".json").read_bytes())["details"]
        return lines

    def __str__(self) -> str:
        return self.text


def findings_of(staleness: Staleness, calls_before: int) -> Findings | None:
    """None if no report could be made from today's inputs."""
    workspace = staleness.workspace
    if not (receipt := staleness.state(staleness.steps[report.name], Partition()).receipt):
        return None
    calls = max(workspace.ledger.count() - calls_before, 0) if workspace.has_ledger else 0
    spent, lines = status.spent_usd(workspace), ["", *receipt.notes, ""]
    if workspace.has_ledger:
        unseen = any(workspace.study.models[name].is_application for name in workspace.project.models)
        scope = ", besides what your application spent" if unseen else " in all"
        lines.append(f"{calls:,} new model calls. The study has cost ${spent:,.2f}{scope}.")
    text = "\n".join([*lines, *status.output_lines(staleness)])
    return Findings(receipt.notes, workspace.project.warehouse / REPORT, calls, spent, text)
