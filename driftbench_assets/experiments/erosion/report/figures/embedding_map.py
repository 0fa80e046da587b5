"""The UMAP of the corpora and the replies, on the primary embedder."""

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.report.figures.lines import drawn_arms
from driftbench_assets.experiments.erosion.report.figures.umap_layout import NEIGHBOURS, layout
from driftbench_assets.experiments.erosion.report.selection import on_primary, primary_embedder
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.sheet import Look, Sheet
from driftbench_assets.report.wording import count

MOST_DOCUMENTS_A_CORPUS = 60
MOST_REPLIES = 200
_CORPORA = {
    "institutional documents": ("your documents", Look("#000000", "*", filled=False)),
    "generic documents": ("generic documents", Look("#666666", "o", filled=False)),
}


def erosion_map(tables: Tables) -> dict[str, bytes]:
    """`umap.png` and `umap.pdf`, or nothing if there are too few texts. It takes some seconds."""
    return d.render(tables, {"umap": _map})


def _sample(rows: pl.DataFrame, group: pl.Expr, most: int) -> pl.DataFrame:
    """A seeded sample of up to `most` rows of each group."""
    ordered = rows.sort([name for name in rows.columns if name != "vector"])
    shuffled = ordered[np.random.default_rng(0).permutation(len(rows))]
    return shuffled.select("vector", group=group).filter(pl.int_range(pl.len()).over("group") < most)


def _map(tables: Tables) -> Sheet | None:
    documents, replies = (on_primary(tables, name) for name in ("corpus_embeddings", "erosion_embeddings"))
    if replies.is_empty() or len(documents) + len(replies) <= NEIGHBOURS:
        return None
    arms = {name: (arm.label, arm.look) for name, arm in drawn_arms(tables).items() if name in replies["arm"]}
    sampled = _sample(replies, pl.col("arm"), max(1, MOST_REPLIES // len(arms)))
    points = pl.concat(
        [sampled, _sample(documents, pl.col("corpus") + " documents", MOST_DOCUMENTS_A_CORPUS)]
    )
    places = layout(np.array(points["vector"].to_list()))
    sheet = Sheet(
        "A map of the documents and the replies",
        f"It shows {len(points) - len(sampled):,} of {count(len(documents), 'document')} and "
        f"{len(sampled):,} of {count(len(replies), 'reply', 'replies')}, laid out by UMAP.",
    )
    title = f"All models, as {primary_embedder(tables)} sees them"
    panel = sheet.plot("map", title, height=3.2, left=0.05, right=0.05)
    for name, (label, look) in (_CORPORA | arms).items():
        size = 7 if look.marker == "*" else 4
        own = places[(points["group"] == name).to_numpy()]
        panel.ax.plot(*own.T, linestyle="", markersize=size, markeredgewidth=0.7, alpha=0.7, **look.dots)
        panel.legend[label] = look
    panel.ax.set_axis_off()
    return sheet
