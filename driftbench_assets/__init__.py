"""DriftBench's Python interface. What this module exports is public; every other module is private."""

from importlib import import_module
from typing import TYPE_CHECKING

from driftbench_assets.api import Study, analyze, load_study
from driftbench_assets.errors import DriftBenchError, InputError, OutdatedWarning, RefusedError

if TYPE_CHECKING:
    from driftbench_assets.engine.comparison import Comparison
    from driftbench_assets.engine.planning import Plan
    from driftbench_assets.engine.progress import Progress
    from driftbench_assets.engine.run import Findings
    from driftbench_assets.engine.status import Status
    from driftbench_assets.experiments.erosion.drafting.draft import Draft
    from driftbench_assets.experiments.erosion.model import ToolCall, Turn
    from driftbench_assets.experiments.erosion.scoring.scorer import Score, Scorer
    from driftbench_assets.experiments.schema.tuning.step import Tuning

__all__ = [
    "Comparison",
    "Draft",
    "DriftBenchError",
    "Findings",
    "InputError",
    "OutdatedWarning",
    "Plan",
    "Progress",
    "RefusedError",
    "Score",
    "Scorer",
    "Status",
    "Study",
    "ToolCall",
    "Tuning",
    "Turn",
    "analyze",
    "load_study",
]

# These load Polars and more, which `driftbench sql` and `--help` should not wait for.
_LOADED_ON_USE = {
    "Comparison": "engine.comparison",
    "Draft": "experiments.erosion.drafting.draft",
    "Findings": "engine.run",
    "Plan": "engine.planning",
    "Progress": "engine.progress",
    "Status": "engine.status",
    "Tuning": "experiments.schema.tuning.step",
    **dict.fromkeys(("ToolCall", "Turn"), "experiments.erosion.model"),
    **dict.fromkeys(("Score", "Scorer"), "experiments.erosion.scoring.scorer"),
}


def __getattr__(name: str) -> object:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LOADED_ON_USE[name]}"), name)
