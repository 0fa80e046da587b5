"""Can an embedder read the corpora and the replies? A margin of unknown tokens means nothing."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.embedding.unknown_tokens import Letters
from driftbench_assets.experiments.erosion.scoring.corpora import CORPORA
from driftbench_assets.experiments.erosion.sources.turns import is_scorable
from driftbench_assets.gate import Gate

CountLetters = Callable[[Sequence[str]], Letters]
READS_TEXT = "embedder_reads_text"
MOST_UNKNOWN = 0.2
"""Of the letters of a corpus, or of a cell's replies."""
MOST_UNKNOWN_IN_ONE_TEXT = 0.5
_REMEDY = (
    " Use an embedder that reads the language, such as the multilingual "
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
)


def readable(letters: Letters) -> NDArray[np.bool_]:
    return letters.shares() <= MOST_UNKNOWN_IN_ONE_TEXT


def corpora_read(documents: pl.DataFrame, letters: Letters, blocking: bool) -> Gate:
    shares = {name: letters.share((documents["corpus"] == name).to_numpy()) for name in CORPORA}
    found = " and ".join(f"{share:.0%} of the {name} corpus" for name, share in shares.items())
    worst = max(shares.values())
    passed = worst <= MOST_UNKNOWN
    detail = f"The embedder reads {found} as unknown tokens. The gate is {MOST_UNKNOWN:.0%}."
    return Gate(READS_TEXT, passed, worst, MOST_UNKNOWN, detail + ("" if passed else _REMEDY), blocking)


def replies_read(turns: pl.DataFrame, letters: Letters) -> Gate:
    """Warns of any reply in words that has no margin. One of emoji alone is only counted."""
    scorable = turns.select(is_scorable()).to_series().to_numpy()
    share, left_out = letters.share(scorable), turns["reply"].filter(scorable & ~readable(letters))
    passed = share <= MOST_UNKNOWN and not left_out.str.contains(r"\p{L}").any()
    detail = f"The embedder reads {share:.0%} of the replies' text as unknown tokens."
    if len(left_out):
        detail += f" It cannot read {len(left_out):,} of {scorable.sum():,} replies, which get no margin."
    return Gate(READS_TEXT, passed, share, MOST_UNKNOWN, detail + ("" if passed else _REMEDY), blocking=False)
