"""The steps that draw. Each imports its drawing code only when it runs, since Matplotlib loads slowly."""

from driftbench_assets.engine import output_steps
from driftbench_assets.engine.step import Result, Step, writers_of
from driftbench_assets.engine.work import Work
from driftbench_assets.experiments.erosion import analysis_steps
from driftbench_assets.experiments.erosion.analysis.tables import EROSION_RESULTS


@Step(
    group=output_steps.GROUP,
    version=1,
    needs=("erosion_turns", "erosion_margins", *writers_of(analysis_steps.STEPS, EROSION_RESULTS)),
    partial=True,
    kinds=("matplotlib",),
)
def erosion_figures(work: Work) -> Result:
    """Trajectories, the last turn and robustness, as PNG and PDF."""
    from driftbench_assets.experiments.erosion.report import figures

    return output_steps.as_figures(figures.erosion_figures(work.tables))


@Step(
    group=output_steps.GROUP,
    version=1,
    needs=("erosion_turns", "corpus_centroids", "erosion_margins"),
    partial=True,
    settings=lambda workspace: {"the primary embedder": workspace.study.primary_embedder},
    kinds=("matplotlib",),
)
def erosion_map(work: Work) -> Result:
    """A UMAP of the corpora and the replies."""
    from driftbench_assets.experiments.erosion.report import embedding_map

    return output_steps.as_figures(embedding_map.erosion_map(work.tables))
