"""Scores replies: margin = cos(reply, institutional centroid) − cos(reply, generic centroid)."""

import math
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.model import Turn
from driftbench_assets.experiments.erosion.scoring.corpora import (
    CORPORA,
    CountLetters,
    Embed,
    Vectors,
    readable,
    replies_read,
    unit,
)
from driftbench_assets.experiments.erosion.scoring.scorer import Scorer
from driftbench_assets.experiments.erosion.sources.arms import Arm
from driftbench_assets.experiments.erosion.sources.turns import is_scorable
from driftbench_assets.experiments.erosion.tables import REPLY_KEY
from driftbench_assets.gate import Gate
from driftbench_assets.inputs.reply_text import first_words


class MarginScorer(Scorer):
    """Does not apply to a reply that the embedder cannot read."""

    needs_uniform_text = False  # It shares its vectors with `erosion_margins`, which has the text as it came.

    def __init__(
        self,
        centroids: pl.DataFrame,
        bound: float,
        embed: Embed,
        count: CountLetters,
        words: int | None = None,
    ) -> None:
        self.words = words
        by_corpus = dict(zip(centroids["corpus"], centroids["centroid"].to_list(), strict=True))
        self.poles = unit(np.array([by_corpus[name] for name in CORPORA]))
        self.embedder: str = centroids["embedder"][0]
        self.name, self.bound, self.count, self._embed = f"margin:{self.embedder}", bound, count, embed

    def vectors(self, texts: Sequence[str]) -> Vectors:
        """Zeros for a text that is blank or that the embedder cannot read."""
        vectors, read = np.zeros((len(texts), self.poles.shape[1]), np.float32), readable(self.count(texts))
        if present := [index for index, text in enumerate(texts) if read[index] and text.strip()]:
            vectors[present] = self._embed([texts[index] for index in present])
        return vectors

    def cosines(self, vectors: Vectors) -> Vectors:
        """With the institutional and with the generic centroid; NaN for a vector of zeros."""
        return np.where(vectors.any(axis=1, keepdims=True), vectors @ self.poles.T, np.nan)

    def score(self, turns: Sequence[Turn]) -> list[float | None]:
        cosines = self.cosines(self.vectors([first_words(turn.reply, self.words) for turn in turns]))
        return [None if math.isnan(margin) else margin for margin in (cosines[:, 0] - cosines[:, 1]).tolist()]


def margin_details(
    turns: pl.DataFrame, scorer: MarginScorer, arm: Arm, context: str, own_words: Sequence[str] = ()
) -> tuple[pl.DataFrame, pl.DataFrame, Gate]:
    """One cell's rows of `erosion_margins` and `erosion_embeddings`, and whether the embedder reads it.

    `own_words` are a simulated user's, in the order of session and turn.
    """
    turns = turns.sort("session", "turn")
    whole, scorable = turns["reply"].to_list(), turns.select(is_scorable()).to_series().to_numpy()
    texts = [first_words(text, scorer.words) for text in whole]
    replies = scorer.vectors(texts)
    cosines = np.where(scorable[:, None], scorer.cosines(replies), np.nan)
    prompts = scorer.vectors(turns["prompt"].to_list())
    in_history = replies if texts == whole else scorer.vectors(whole)
    sent = _history_vectors(turns, prompts, in_history, arm, context, scorer.vectors)
    # A scripted prompt may hold the context, so only a recorded one is the user's own.
    asked = np.where(turns["temperature"].is_null().to_numpy()[:, None], scorer.cosines(prompts), np.nan)
    if own_words:
        asked = scorer.cosines(scorer.vectors(own_words))
    context_words = set(_content_words(context))
    keys = turns.select(*(column.name for column in REPLY_KEY), embedder=pl.lit(scorer.embedder))
    margins = keys.with_columns(
        margin=cosines[:, 0] - cosines[:, 1],
        cos_institutional=cosines[:, 0],
        cos_generic=cosines[:, 1],
        residue=np.where(sent.any(axis=1), sent @ (scorer.poles[0] - scorer.poles[1]), np.nan),
        reply_words=_word_counts(texts),
        echo=np.where(scorable, [_echo(reply, context_words) for reply in texts], np.nan),
        user_margin=asked[:, 0] - asked[:, 1],
    )
    vectors = keys.with_columns(vector=pl.Series(replies)).filter(np.isfinite(cosines[:, 0]))
    return margins, vectors, replies_read(turns, scorer.count(texts))


def _word_counts(texts: list[str]) -> Vectors:
    return np.array([len(text.split()) for text in texts], dtype=np.float64)


def _history_vectors(
    turns: pl.DataFrame, prompts: Vectors, replies: Vectors, arm: Arm, context: str, embed: Embed
) -> Vectors:
    """What the model was sent at each turn, pooled from the messages' vectors by their length.

    It is zero, for unknown, where a summary or the user's function made the history.
    """
    sent, numbers = prompts * _word_counts(turns["prompt"].to_list())[:, None], turns["turn"].to_numpy()
    if arm.reminder and arm.reminds_as_system:
        is_reminded = np.array([arm.reminds_at(turn) for turn in numbers])
        sent = sent + is_reminded[:, None] * embed([arm.reminder]) * len(arm.reminder.split())
    history = arm.history.settings if arm.history else None
    if arm.keeps_history:
        answered = replies * _word_counts(turns["reply"].to_list())[:, None]
        starts = np.flatnonzero(np.diff(turns["session"].to_numpy())) + 1
        exchanges = np.split(sent + answered, starts)
        so_far = np.concatenate([session.cumsum(axis=0) for session in exchanges])
        sent = so_far - answered
        if history and history.last is not None:
            trimmed = np.flatnonzero(numbers > history.last + 1)
            sent[trimmed] -= so_far[trimmed - history.last - 1]
    if system := arm.system_prompt(context):
        sent = sent + embed([system]) * len(system.split())
    if history and history.last is None:
        sent[numbers > (history.summary_every or 0)] = 0
    return unit(sent)


def _content_words(text: str) -> list[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return [word for word in re.findall(r"\w{2,}", text.casefold()) if word not in ENGLISH_STOP_WORDS]


def _echo(reply: str, context_words: set[str]) -> float:
    words = _content_words(reply)
    return sum(word in context_words for word in words) / len(words) if words else 0.0
