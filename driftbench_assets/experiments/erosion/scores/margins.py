"""Scores replies: margin = cos(reply, institutional centroid) − cos(reply, generic centroid)."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.experiments.erosion.chats.arms import Arm
from driftbench_assets.experiments.erosion.chats.turns import is_scorable
from driftbench_assets.experiments.erosion.scores.corpora import CORPORA, Embed, Vectors, unit
from driftbench_assets.experiments.erosion.scores.reading_gates import CountLetters, readable, replies_read
from driftbench_assets.experiments.erosion.tables import REPLY_KEY
from driftbench_assets.gate import Gate


def score_turns(
    turns: pl.DataFrame, centroids: pl.DataFrame, arm: Arm, context: str, embed: Embed, count: CountLetters
) -> tuple[pl.DataFrame, pl.DataFrame, Gate]:
    """One cell's rows of `erosion_margins` and `erosion_embeddings`, and whether the embedder reads it."""
    turns = turns.sort("session", "turn")
    by_corpus = dict(zip(centroids["corpus"], centroids["centroid"].to_list(), strict=True))
    poles = unit(np.array([by_corpus[name] for name in CORPORA]))
    scorable = turns.select(is_scorable()).to_series().to_numpy()
    letters, width = count(turns["reply"].to_list()), poles.shape[1]
    scored = scorable & readable(letters)
    replies = _embed_read(turns["reply"].to_list(), readable(letters), embed, width)
    cosines = np.where(scored[:, None], replies @ poles.T, np.nan)

    def embed_sent(texts: Sequence[str]) -> Vectors:
        return _embed_read(texts, readable(count(texts)), embed, width)

    sent = _history_vectors(turns, replies, arm, context, embed_sent)
    residue = np.where(sent.any(axis=1), sent @ (poles[0] - poles[1]), np.nan)
    context_words = set(_content_words(context))
    keys = turns.select(*(column.name for column in REPLY_KEY), embedder=pl.lit(centroids["embedder"][0]))
    margins = keys.with_columns(
        margin=cosines[:, 0] - cosines[:, 1],
        cos_institutional=cosines[:, 0],
        cos_generic=cosines[:, 1],
        residue=residue,
        reply_words=_word_counts(turns["reply"].to_list()),
        echo=np.where(scorable, [_echo(reply, context_words) for reply in turns["reply"]], np.nan),
    )
    return margins, keys.with_columns(vector=pl.Series(replies)).filter(scored), replies_read(turns, letters)


def _embed_read(texts: Sequence[str], read: NDArray[np.bool_], embed: Embed, width: int) -> Vectors:
    """Zeros for a text that is blank or that the embedder cannot read."""
    vectors = np.zeros((len(texts), width), dtype=np.float32)
    if present := [index for index, text in enumerate(texts) if read[index] and text.strip()]:
        vectors[present] = embed([texts[index] for index in present])
    return vectors


def _word_counts(texts: list[str]) -> Vectors:
    return np.array([len(text.split()) for text in texts], dtype=np.float64)


def _history_vectors(turns: pl.DataFrame, replies: Vectors, arm: Arm, context: str, embed: Embed) -> Vectors:
    """What the model was sent at each turn, pooled from the messages' vectors by their length."""
    prompts = turns["prompt"].to_list()
    sent = embed(prompts) * _word_counts(prompts)[:, None]
    if arm.keeps_history:
        answered = replies * _word_counts(turns["reply"].to_list())[:, None]
        starts = np.flatnonzero(np.diff(turns["session"].to_numpy())) + 1
        exchanges = np.split(sent + answered, starts)
        sent = np.concatenate([session.cumsum(axis=0) for session in exchanges]) - answered
    if arm.context_as_system:
        sent = sent + embed([context]) * len(context.split())
    return unit(sent)


def _content_words(text: str) -> list[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return [word for word in re.findall(r"\w{2,}", text.casefold()) if word not in ENGLISH_STOP_WORDS]


def _echo(reply: str, context_words: set[str]) -> float:
    words = _content_words(reply)
    return sum(word in context_words for word in words) / len(words) if words else 0.0
