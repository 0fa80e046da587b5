"""The UMAP of the corpora and the replies, on the primary embedder."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from driftbench_assets.experiments.erosion.report.arm_drawing import arm_looks
from driftbench_assets.experiments.erosion.report.selection import on_primary, primary_embedder
from driftbench_assets.experiments.erosion.report.umap_layout import NEIGHBOURS, layout
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.wording import count

MOST_DOCUMENTS_A_CORPUS = 60
MOST_REPLIES = 200
_CORPORA = {
    "institutional documents": d.Look("#000000", "*", filled=False),
    "generic documents": d.Look("#666666", "o", filled=False),
}


def erosion_map(tables: Tables) -> dict[str, bytes]:
    """`umap.png` and `umap.pdf`, or nothing if there are too few texts. It takes some seconds."""
    return d.render(tables, {"umap": _map})


def _sample(rows: pl.DataFrame, group: pl.Expr, most: int) -> pl.DataFrame:
    """A seeded sample of up to `most` rows of each group."""
    ordered = rows.sort([name for name in rows.columns if name != "vector"])
    shuffled = ordered[np.random.default_rng(0).permutation(len(rows))]
    return shuffled.select("vector", group=group).filter(pl.int_range(pl.len()).over("group") < most)


def _map(tables: Tables) -> Figure | None:
    documents, replies = (on_primary(tables, name) for name in ("corpus_embeddings", "erosion_embeddings"))
    if replies.is_empty() or len(documents) + len(replies) <= NEIGHBOURS:
        return None
    arms = d.legend_of(arm_looks(tables), replies["arm"])
    sampled = _sample(replies, pl.col("arm"), max(1, MOST_REPLIES // len(arms)))
    points = pl.concat(
        [sampled, _sample(documents, pl.col("corpus") + " documents", MOST_DOCUMENTS_A_CORPUS)]
    )
    places = layout(np.array(points["vector"].to_list()))
    embedder = d.label(primary_embedder(tables))
    note = (
        f"{len(points) - len(sampled):,} of {count(len(documents), 'document')} and {len(sampled):,} of "
        f"{count(len(replies), 'reply', 'replies')} from all cohorts, on {embedder}.\n"
        f"Cosine distance, {NEIGHBOURS} neighbours. Distances between clusters have no meaning."
    )
    groups = _CORPORA | arms
    figure, (ax,) = d.panels(1, 1, "Corpora and replies (UMAP)", note, groups, height=4.2, left=0.45)
    for name, look in groups.items():
        size = 8 if look.marker == "*" else 4.5
        own = places[(points["group"] == name).to_numpy()]
        ax.plot(*own.T, linestyle="", markersize=size, markeredgewidth=0.7, alpha=0.7, **look.dots)
    ax.xaxis.set_label_coords(0.5, -0.02)
    ax.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    return figure
