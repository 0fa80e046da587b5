"""The steps that score a replay and compare its sides, and the list of all its steps."""

from collections.abc import Collection
from dataclasses import replace

from driftbench_assets.engine.step import Result, Settings, Step, writers_of
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.compared_scores import compared_scores
from driftbench_assets.experiments.erosion.corpus_steps import embedder_settings
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.replays.asking import (
    GROUP,
    chat_settings,
    erosion_replays,
    messages_of,
)
from driftbench_assets.experiments.erosion.replays.cells import BY_REPLAY, BY_REPLAY_AND_EMBEDDER, ReplayCell
from driftbench_assets.experiments.erosion.replays.judging import erosion_replay_judgments
from driftbench_assets.experiments.erosion.replays.scoring import score_rows
from driftbench_assets.experiments.erosion.replays.tables import EROSION_REPLAY_RESULTS, EROSION_REPLAY_SCORES
from driftbench_assets.experiments.erosion.score_steps import margin_scorer
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.study.settings import StudySettings


def _scorer_settings(workspace: Workspace) -> Settings:
    inputs = inputs_of(workspace)
    return {"a rule or scorer": [each.identity() for each in (*inputs.rule_scorers, *inputs.own_scorers)]}


@Step(
    group=GROUP,
    version=2,
    axis=BY_REPLAY,
    tables=(EROSION_REPLAY_SCORES,),
    needs=("erosion_replays",),
    settings=_scorer_settings,
    partition_settings=chat_settings,
)
def erosion_replay_scores(work: Work) -> Result:
    """The recorded and the candidate's messages under the house rules and the study's own scorers."""
    inputs = inputs_of(work.workspace)
    scores = score_rows(messages_of(work), [*inputs.rule_scorers, *inputs.own_scorers])
    return Result({EROSION_REPLAY_SCORES.name: scores})


@Step(
    group=GROUP,
    version=1,
    axis=BY_REPLAY_AND_EMBEDDER,
    tables=(EROSION_REPLAY_SCORES,),
    needs=("erosion_replays", "corpus_centroids"),
    partition_settings=embedder_settings,
    kinds=("huggingface", "parquet"),
)
def erosion_replay_margins(work: Work) -> Result:
    """The margin of the recorded and the candidate's messages."""
    return Result({EROSION_REPLAY_SCORES.name: score_rows(messages_of(work), [margin_scorer(work)])})


def _result_settings(workspace: Workspace) -> Settings:
    tolerances = [[score.name, score.tolerance] for score in compared_scores(workspace)]
    conditional = [rule.name for rule in erosion_of(workspace.study).rules if rule.when]
    return {"alpha": workspace.study.alpha, "a tolerance": tolerances, "a rule's `when`": conditional}


@Step(group=GROUP, version=1, axis=BY_REPLAY, tables=(EROSION_REPLAY_RESULTS,), settings=_result_settings)
def erosion_replay_results(work: Work) -> Result:
    """The candidate against the recorded messages, on each score."""
    from driftbench_assets.experiments.erosion.replays.results import result_rows

    rows = result_rows(work.workspace, work.tables, work.partition.cell_as(ReplayCell))
    return Result({EROSION_REPLAY_RESULTS.name: EROSION_REPLAY_RESULTS.frame(rows)})


def steps(study: StudySettings) -> list[Step]:
    erosion = erosion_of(study)
    if not erosion.replays:
        return []
    found = [replace(erosion_replays, gated_by=("corpus_gate",) * erosion.has_margin), erosion_replay_scores]
    found += [erosion_replay_margins] * erosion.has_margin
    found += [erosion_replay_judgments] * bool(erosion.judged_rules)
    needs = (erosion_replays.name, *writers_of(found, EROSION_REPLAY_SCORES))
    return [*found, replace(erosion_replay_results, needs=needs)]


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
