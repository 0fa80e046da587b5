"""The margins and the house-rule checks of the erosion chats."""

from functools import partial

from driftbench_assets.embedding.unknown_tokens import unknown_letters
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.chats.arms import arm_named
from driftbench_assets.experiments.erosion.scores.margins import score_turns
from driftbench_assets.experiments.erosion.scores.reading_gates import READS_TEXT
from driftbench_assets.experiments.erosion.scores.rules import check_rules
from driftbench_assets.workflow.corpus_steps import embedder_settings
from driftbench_assets.workflow.steps import Axis, Check, Result, Step, Work


def _check_rules(work: Work) -> Result:
    checks = check_rules(work.read(t.EROSION_TURNS), work.workspace.inputs.erosion.rules)
    return Result({t.EROSION_RULE_CHECKS.name: checks})


def _score(work: Work) -> Result:
    embedder = work.partition.embedder_name
    margins, vectors, gate = score_turns(
        work.read(t.EROSION_TURNS),
        work.read(t.CORPUS_CENTROIDS),
        arm_named(work.partition.erosion_cell.arm),
        work.workspace.inputs.materials.context,
        partial(work.workspace.embed, embedder),
        partial(unknown_letters, work.workspace.study.embedders[embedder]),
    )
    return Result({t.EROSION_MARGINS.name: margins, t.EROSION_EMBEDDINGS.name: vectors}, [gate])


STEPS = (
    Step(
        "erosion_rule_checks",
        "erosion",
        "Whether each reply keeps each house rule.",
        _check_rules,
        Axis.EROSION_CELL,
        tables=(t.EROSION_RULE_CHECKS,),
        needs=("erosion_turns",),
        settings=lambda ws: {"the rules": [rule.model_dump() for rule in ws.inputs.erosion.rules]},
    ),
    Step(
        "erosion_margins",
        "erosion",
        "Each reply's cosine with the institutional centroid, minus that with the generic one.",
        _score,
        Axis.EROSION_CELL_EMBEDDER,
        tables=(t.EROSION_MARGINS, t.EROSION_EMBEDDINGS),
        checks=(
            Check(READS_TEXT, "The embedder reads the replies, with few unknown tokens.", blocking=False),
        ),
        needs=("erosion_turns", "corpus_centroids"),
        settings=lambda ws: {"the context": ws.inputs.materials.context},
        partition_settings=embedder_settings,
        version=2,
        kinds=("huggingface", "parquet"),
    ),
)
