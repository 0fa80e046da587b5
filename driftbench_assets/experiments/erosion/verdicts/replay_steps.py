"""The step that compares a replay's sides."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from driftbench_assets.engine.step import Result, Settings, Step, writers_of
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.scoring.steps import (
    erosion_replay_judgments,
    erosion_replay_margins,
    erosion_replay_scores,
)
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.replays.asking import GROUP
from driftbench_assets.experiments.erosion.sources.replays.cells import BY_REPLAY, ReplayCell
from driftbench_assets.experiments.erosion.sources.tables import (
    EROSION_REPLAY_RESULTS,
    EROSION_REPLAY_SCORES,
    EROSION_REPLAYS,
)
from driftbench_assets.experiments.erosion.verdicts.compared_scores import compared_scores
from driftbench_assets.study.settings import StudySettings


def _result_settings(workspace: Workspace) -> Settings:
    tolerances = [[score.name, score.tolerance] for score in compared_scores(workspace)]
    conditional = [rule.name for rule in erosion_of(workspace.study).rules if rule.when]
    return {"alpha": workspace.study.alpha, "a tolerance": tolerances, "a rule's `when`": conditional}


@Step(group=GROUP, version=1, axis=BY_REPLAY, tables=(EROSION_REPLAY_RESULTS,), settings=_result_settings)
def erosion_replay_results(work: Work) -> Result:
    """The candidate against the recorded messages, on each score."""
    from driftbench_assets.experiments.erosion.verdicts.replay_results import result_rows

    rows = result_rows(work.workspace, work.tables, work.partition.cell_as(ReplayCell))
    return Result({EROSION_REPLAY_RESULTS.name: EROSION_REPLAY_RESULTS.frame(rows)})


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    needs = writers_of(earlier, EROSION_REPLAYS, EROSION_REPLAY_SCORES)
    return [replace(erosion_replay_results, needs=needs)] if erosion_of(study).replays else []


def unread_steps(workspace: Workspace, only: Collection[str]) -> set[str]:
    """Those that fill `erosion_replay_scores` with no score that `only` chooses."""
    read = {
        erosion_replay_judgments.name
        if score.judged
        else (erosion_replay_margins if score.measure == "margin" else erosion_replay_scores).name
        for score in compared_scores(workspace)
        if score.name and score.is_chosen(only)
    }
    return {erosion_replay_scores.name, erosion_replay_margins.name, erosion_replay_judgments.name} - read
