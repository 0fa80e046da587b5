"""Draws one reply by temperature sampling, free or within a schema."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.llm.providers.local.grammar import Constraint
from driftbench_assets.llm.providers.local.steps import Answer, Steps, Tokens


@dataclass(frozen=True)
class Settings:
    temperature: float
    max_tokens: int
    seed: int


def free_text(
    settings: Settings, end_tokens: Collection[int], decode: Callable[[Tokens], str]
) -> Steps[Answer]:
    random = np.random.default_rng(settings.seed)
    tokens: Tokens = ()
    while len(tokens) < settings.max_tokens:
        (logits,) = yield [tokens]
        token = draw(logits, settings.temperature, random)
        if token in end_tokens:
            return Answer(decode(tokens), cut_off=False, output_tokens=len(tokens) + 1)
        tokens += (token,)
    return Answer(decode(tokens), cut_off=True, output_tokens=len(tokens))


def constrained(settings: Settings, constraint: Constraint) -> Steps[Answer]:
    random = np.random.default_rng(settings.seed)
    tokens = constraint.with_forced(())
    while len(tokens) < settings.max_tokens and not constraint.is_complete(tokens):
        (logits,) = yield [tokens]
        allowed = constraint.allowed(tokens, len(logits))
        token = int(allowed[draw(logits[allowed], settings.temperature, random)])
        tokens = constraint.with_forced((*tokens, token))
    cut_off = len(tokens) > settings.max_tokens or not constraint.is_complete(tokens)
    tokens = tokens[: settings.max_tokens]
    return Answer(constraint.text(tokens).decode(errors="replace"), cut_off, len(tokens))


def probabilities(logits: np.ndarray, temperature: float) -> np.ndarray:
    """The chance of each token. Temperature 0 puts it all on the likeliest."""
    highest = logits.max()
    if not np.isfinite(highest):
        raise DriftBenchError(
            "The local model's logits are not finite. Check its weights and their precision."
        )
    if temperature == 0:
        return np.asarray(np.arange(len(logits)) == logits.argmax(), np.float64)
    weights = np.exp((logits.astype(np.float64) - highest) / temperature)
    return np.asarray(weights / weights.sum())


def draw(logits: np.ndarray, temperature: float, random: np.random.Generator) -> int:
    # An exponential race. Rounding that differs between batches changes its winner only in a near tie,
    # whereas it would shift every boundary of a cumulative sum.
    chances = probabilities(logits, temperature)
    if temperature > 0:
        chances /= random.standard_exponential(len(chances))
    return int(chances.argmax())
