"""The steps that score the chats. Each adds its rows to `erosion_scores`."""

from collections.abc import Sequence
from functools import partial

from driftbench_assets.embedding.unknown_tokens import unknown_letters
from driftbench_assets.engine.step import Check, Result, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import (
    BY_CELL,
    BY_CELL_AND_EMBEDDER,
    ErosionCell,
    erosion_cells,
)
from driftbench_assets.experiments.erosion.corpus_steps import embedder_settings
from driftbench_assets.experiments.erosion.inputs import inputs_of, scorable_chats
from driftbench_assets.experiments.erosion.scores.margins import MarginScorer, margin_details
from driftbench_assets.experiments.erosion.scores.reading_gates import READS_TEXT
from driftbench_assets.experiments.erosion.scores.rules import rule_checks
from driftbench_assets.experiments.erosion.scores.scoring import CellChats, score_rows
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.llm.types import Call, Reply


def margin_scorer(work: Work) -> MarginScorer:
    """For a step by embedder that needs `corpus_centroids`."""
    workspace, embedder = work.workspace, work.partition.embedder_name
    return MarginScorer(
        work.read(t.CORPUS_CENTROIDS),
        erosion_of(workspace.study).equivalence,
        partial(workspace.embed, embedder),
        partial(unknown_letters, workspace.study.embedders[embedder]),
    )


def _embed_early(workspace: Workspace, answered: Sequence[tuple[Call, Reply]]) -> None:
    cells = {cell.key for cell in erosion_cells(workspace.study)}
    texts = [
        text
        for call, reply in answered
        if call.cell in cells and call.request.schema is None
        for text in (call.request.messages[-1].content, reply.text)
    ]
    workspace.embed(workspace.study.primary_embedder, [text for text in texts if text.strip()])


@Step(
    group="erosion",
    version=3,
    axis=BY_CELL,
    tables=(t.EROSION_RULE_CHECKS, t.EROSION_SCORES),
    needs=("erosion_turns",),
    settings=lambda workspace: {"the rules": [each.identity() for each in inputs_of(workspace).rule_scorers]},
)
def erosion_rule_checks(work: Work) -> Result:
    """Whether each reply keeps each house rule."""
    scores = score_rows(scorable_chats(work), inputs_of(work.workspace).rule_scorers)
    return Result({t.EROSION_RULE_CHECKS.name: rule_checks(scores), t.EROSION_SCORES.name: scores})


@Step(
    group="erosion",
    version=2,
    axis=BY_CELL,
    tables=(t.EROSION_SCORES,),
    needs=("erosion_turns",),
    settings=lambda workspace: {"a scorer": [each.identity() for each in inputs_of(workspace).own_scorers]},
)
def erosion_own_scores(work: Work) -> Result:
    """Each reply's value under each of the study's own `scorers`."""
    scores = score_rows(scorable_chats(work), inputs_of(work.workspace).own_scorers)
    return Result({t.EROSION_SCORES.name: scores})


@Step(
    group="erosion",
    version=3,
    axis=BY_CELL_AND_EMBEDDER,
    tables=(t.EROSION_MARGINS, t.EROSION_EMBEDDINGS, t.EROSION_SCORES),
    checks=(Check(READS_TEXT, "The embedder reads the replies, with few unknown tokens.", blocking=False),),
    needs=("erosion_turns", "corpus_centroids"),
    settings=lambda workspace: {"the context": inputs_of(workspace).materials.context},
    partition_settings=embedder_settings,
    prefetch=_embed_early,
    kinds=("huggingface", "parquet"),
)
def erosion_margins(work: Work) -> Result:
    """Each reply's cosine with the institutional centroid, minus that with the generic one."""
    workspace, turns = work.workspace, work.read(t.EROSION_TURNS)
    scorer = margin_scorer(work)
    materials = inputs_of(workspace).materials
    arm = materials.arm(work.partition.cell_as(ErosionCell).arm)
    is_simulated = work.partition.cell_as(ErosionCell).user
    said = [turn.user for turn in scorable_chats(work).every_turn] if is_simulated else []
    margins, vectors, gate = margin_details(turns, scorer, arm, materials.context, said)
    frames = {t.EROSION_MARGINS.name: margins, t.EROSION_EMBEDDINGS.name: vectors}
    return Result(frames | {t.EROSION_SCORES.name: score_rows(CellChats(turns), [scorer])}, [gate])
