"""The calls of one cell, and the table of their replies. An invalid reply is kept, never asked for again."""

import json
import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC
from functools import cache
from typing import Any, NoReturn

import polars as pl

from driftbench_assets.experiments.schema.prompts import Prompts
from driftbench_assets.experiments.schema.settings import SchemaCell
from driftbench_assets.experiments.schema.tables import SCHEMA_SAMPLES
from driftbench_assets.experiments.schema.variants.delivery import deliver
from driftbench_assets.experiments.schema.variants.normal_form import NULL
from driftbench_assets.experiments.schema.variants.variants import Variant, value_text
from driftbench_assets.llm.types import Call, Json, Reply
from driftbench_assets.masking import head
from driftbench_assets.study.settings import Model

_INCOMPLETE = {
    "cut_off": "The reply was cut off at `max_tokens`.",
    "refused": "The provider refused to answer.",
    "empty": "The reply is empty.",
}
_REASON_LESS = "have the model reason less with `reasoning_effort` or `request`"
_FENCED = (
    "The JSON is inside a Markdown fence, so the server does not enforce the schema. Turn on its structured "
    "output, with `request` if it needs a setting; `schema_in_prompt = true` may also help."
)
_ONLY_REASONING = {
    "cut_off": "The reply was cut off at `max_tokens` while the model was still reasoning. "
    f"Raise `max_tokens`, or {_REASON_LESS}.",
    "empty": "The reply holds only reasoning, so any answer was left in `reasoning_content` or inside the "
    f"reasoning tags. Check the server's reasoning parser, or {_REASON_LESS}.",
}
NAMED_CAUSES = (_FENCED, *_ONLY_REASONING.values())
"""The errors that a setting causes, and not the schema's wording."""
_FENCE = re.compile(r"(?:```|~~~)\w*+\s*+[{\[]")
_ERROR_LENGTH = 300


def _sample_numbers(cell: SchemaCell) -> range:
    return range(1, 2 if cell.method == "exact" else cell.samples + 1)


def cell_calls(
    cell: SchemaCell, model: Model, variant: Variant, prompts: Prompts, max_tokens: int
) -> list[Call]:
    """In prompt order. A replicate is a prompt's id and a sample's number, so a larger study reuses them."""
    delivery = deliver(model, variant)
    calls = []
    for prompt_id, text in prompts.prompts.select("prompt_id", "text").iter_rows():
        request = delivery.request(text, cell.temperature, max_tokens, cell.method == "exact", prompts.system)
        calls += [
            Call(cell.model, cell.key, cell.variant, f"{prompt_id}#{sample}", request)
            for sample in _sample_numbers(cell)
        ]
    return calls


def samples_frame(
    cell: SchemaCell, model: Model, variant: Variant, prompts: Prompts, replies: Sequence[Reply]
) -> pl.DataFrame:
    """`replies` are those to `cell_calls`, in the same order."""
    read = _exact_reader(variant) if cell.method == "exact" else _sample_reader(model, variant)

    @cache
    def judge(text: str) -> tuple[str | None, str | None]:
        try:
            answer = read(json.loads(text, parse_constant=_not_json))
        except json.JSONDecodeError as error:
            return None, _FENCED if _FENCE.search(text) else f"Not JSON: {error}"
        except (ValueError, RecursionError) as error:
            return None, _storable(head(str(error), _ERROR_LENGTH))
        return _storable(json.dumps(answer, ensure_ascii=False)), None

    shared = {**cell_columns(cell), "delivery": deliver(model, variant).route}
    places = [(prompt, sample) for prompt in prompts.prompts["prompt_id"] for sample in _sample_numbers(cell)]
    rows = []
    for (prompt_id, sample), reply in zip(places, replies, strict=True):
        answer, error = judge(reply.text) if reply.status == "ok" else (None, _why_incomplete(reply))
        sent = reply.called_at
        rows.append(
            {
                **shared,
                "prompt_id": prompt_id,
                "sample": sample,
                "output": _storable(reply.text),
                "valid": error is None,
                "answer": answer,
                "error": error,
                "status": reply.status,
                "call_id": reply.call_id,
                "input_tokens": reply.input_tokens,
                "called_at": sent.astimezone(UTC).replace(tzinfo=None) if sent.tzinfo else sent,
            }
        )
    return SCHEMA_SAMPLES.frame(rows)


def _why_incomplete(reply: Reply) -> str:
    only_reasoning = reply.reasoning and not reply.text.strip() and reply.status in _ONLY_REASONING
    return (_ONLY_REASONING if only_reasoning else _INCOMPLETE)[reply.status]


def cell_columns(cell: SchemaCell) -> Json:
    return {
        "model": cell.model,
        "temperature": cell.temperature,
        "method": cell.method,
        "variant": cell.variant,
    }


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"Not JSON: {constant} is no JSON number")


def _storable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no table can hold."""
    return text.encode(errors="replace").decode()


def _sample_reader(model: Model, variant: Variant) -> Callable[[Any], Json]:
    from jsonschema.exceptions import best_match

    from driftbench_assets.experiments.schema.variants.formats import validator_for

    validator = validator_for(variant.schema)
    null_means_absent = model.habits.schema.needs_every_field
    ignore_case = model.habits.schema.changes_case

    def restore(value: Any, node: Json) -> Any:
        """Undoes what `deliver` and the provider are known to change, and nothing else."""
        if "anyOf" in node:
            options = [(restore(value, branch), branch) for branch in node["anyOf"]]
            return next((v for v, branch in options if validator.evolve(schema=branch).is_valid(v)), value)
        if "properties" in node and isinstance(value, dict):
            return {
                name: restore(item, node["properties"].get(name, {}))
                for name, item in value.items()
                if not (null_means_absent and item is None and _made_nullable(name, node))
            }
        if "items" in node and isinstance(value, list):
            return [restore(item, node["items"]) for item in value]
        if ignore_case and isinstance(value, str):
            alike = [v for v in node.get("enum", ()) if isinstance(v, str) and v.lower() == value.lower()]
            return alike[0] if len(alike) == 1 else value
        return value

    def read(output: Any) -> Json:
        answer = restore(output, variant.schema)
        if error := best_match(validator.iter_errors(answer)):
            raise ValueError(f"{error.json_path} breaks `{error.validator}`: {error.message}")
        return variant.to_baseline(answer)

    return read


def _made_nullable(name: str, node: Json) -> bool:
    child = node["properties"].get(name)
    return child is not None and name not in node["required"] and NULL not in child.get("anyOf", ())


def _exact_reader(variant: Variant) -> Callable[[Any], Json]:
    def read(output: Any) -> Json:
        answer: Json = {}
        for field, found in output.items():
            if not math.isclose(sum(found["probabilities"]), 1, abs_tol=1e-3):
                raise ValueError(f"The probabilities of `{field}` do not add up to 1.")
            meant = [variant.value_to_baseline(field, value) for value in found["values"]]
            texts = [value_text(value) for _, value in meant]
            answer[meant[0][0]] = {
                "probabilities": dict(zip(texts, found["probabilities"], strict=True)),
                "valid_mass": found["valid_mass"],
                "exact": found["exact"],
            }
        return answer

    return read
