"""Draws one reply by temperature sampling, free or from the tokens that keep it within a JSON Schema."""

import json
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.llm.providers.local.steps import Generated, ModelSteps, Tokens
from driftbench_assets.llm.types import Json

DECIMALS = 6
LARGEST = {"integer": 10**15, "number": 10**12}
LOWER_BOUNDS = ("minimum", "exclusiveMinimum")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum")


class Constraint:
    """Answers for any valid start of a reply, so that one instance serves a whole tree of them."""

    def __init__(self, schema: Json, vocabulary: LLTokenizer) -> None:
        # llguidance ignores a keyword that it cannot enforce (`lenient`); validation still counts the breach.
        grammar = LLMatcher.grammar_from_json_schema(
            json.dumps(_tightened(schema)),
            overrides={
                "whitespace_flexible": False,
                "item_separator": ", ",
                "key_separator": ": ",
                "coerce_one_of": True,
                "lenient": True,
            },
        )
        self._vocabulary = vocabulary
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0)
        self._consumed: Tokens = ()
        if self._matcher.is_error():
            raise InputError(
                f"The local model cannot follow this schema: {self._reason()}. Simplify that part."
            )

    def with_forced(self, tokens: Tokens) -> Tokens:
        """Appends the tokens that leave the model no choice, such as the next field's name."""
        return (*tokens, *self._after(tokens).compute_ff_tokens())

    def allowed(self, tokens: Tokens, vocabulary_size: int) -> np.ndarray:
        mask = np.frombuffer(self._after(tokens).compute_logit_bias(), np.uint8)
        self._check()
        return np.flatnonzero(mask[:vocabulary_size])

    def is_complete(self, tokens: Tokens) -> bool:
        return self._after(tokens).is_stopped()

    def text(self, tokens: Tokens) -> bytes:
        ends = self._vocabulary.eos_tokens
        return self._vocabulary.decode_bytes([token for token in tokens if token not in ends])

    def _after(self, tokens: Tokens) -> LLMatcher:
        if tokens[: len(self._consumed)] != self._consumed:
            self._matcher.reset()
            self._consumed = ()
        if len(tokens) > len(self._consumed):
            self._matcher.consume_tokens(list(tokens[len(self._consumed) :]))
            self._consumed = tokens
        self._check()
        return self._matcher

    def _check(self) -> None:
        if self._matcher.is_error():
            raise DriftBenchError(f"Constrained decoding failed: {self._reason()}. Simplify the schema.")

    def _reason(self) -> str:
        return self._matcher.get_error().strip().partition("\n")[0]


def _tightened(schema: Any) -> Any:
    """A schema whose replies are valid under the original, give every field and no other, and end."""
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    if "properties" in node:
        node["properties"] = {name: _tightened(field) for name, field in node["properties"].items()}
        node |= {"required": list(node["properties"]), "additionalProperties": False}
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _tightened(node[key])
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if key in node:
            node[key] = [_tightened(option) for option in node[key]]
    types = node.get("type", [])
    kind = next((kind for kind in ("number", "integer") if kind == types or kind in types), None)
    if kind and "enum" not in node and "const" not in node:
        node |= _digit_limits(node, kind)
    return node


def _digit_limits(node: Json, kind: str) -> Json:
    """Small models can write digits for ever."""
    bounds = [node[key] for key in (*LOWER_BOUNDS, *UPPER_BOUNDS) if key in node]
    largest = max([LARGEST[kind], *(10 * abs(bound) for bound in bounds)])
    limits: Json = {}
    if not any(key in node for key in LOWER_BOUNDS):
        limits["minimum"] = -largest
    if not any(key in node for key in UPPER_BOUNDS):
        limits["maximum"] = largest
    if kind == "integer":
        return limits
    span = max(bounds, default=0) - min(bounds, default=0)
    decimals = max(DECIMALS, 1 - math.floor(math.log10(span))) if span else DECIMALS
    step = float(f"1e-{decimals}")
    # llguidance lets an excluded bound through in some ranges, such as 0 in (0, 0.5].
    if "exclusiveMinimum" in node:
        limits["minimum"] = max(
            round(node["exclusiveMinimum"] + step, decimals), node.get("minimum", -largest)
        )
    if "exclusiveMaximum" in node:
        limits["maximum"] = min(
            round(node["exclusiveMaximum"] - step, decimals), node.get("maximum", largest)
        )
    return {"multipleOf": node.get("multipleOf", step), **limits}


@dataclass(frozen=True)
class SamplingSettings:
    temperature: float
    max_tokens: int
    seed: int


def free_text(
    settings: SamplingSettings, end_tokens: Collection[int], decode: Callable[[Tokens], str]
) -> ModelSteps[Generated]:
    random = np.random.default_rng(settings.seed)
    tokens: Tokens = ()
    while len(tokens) < settings.max_tokens:
        (logits,) = yield [tokens]
        token = draw(logits, settings.temperature, random)
        if token in end_tokens:
            return Generated(decode(tokens), cut_off=False, output_tokens=len(tokens) + 1)
        tokens += (token,)
    return Generated(decode(tokens), cut_off=True, output_tokens=len(tokens))


def constrained(settings: SamplingSettings, constraint: Constraint) -> ModelSteps[Generated]:
    random = np.random.default_rng(settings.seed)
    tokens = constraint.with_forced(())
    while len(tokens) < settings.max_tokens and not constraint.is_complete(tokens):
        (logits,) = yield [tokens]
        allowed = constraint.allowed(tokens, len(logits))
        token = int(allowed[draw(logits[allowed], settings.temperature, random)])
        tokens = constraint.with_forced((*tokens, token))
    cut_off = len(tokens) > settings.max_tokens or not constraint.is_complete(tokens)
    tokens = tokens[: settings.max_tokens]
    return Generated(constraint.text(tokens).decode(errors="replace"), cut_off, len(tokens))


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
