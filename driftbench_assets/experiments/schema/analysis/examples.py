"""Text and list fields side by side. A rule picks the prompts, so that no one can cherry-pick them."""

import json
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from driftbench_assets.experiments.schema.analysis.comparison import Comparison
from driftbench_assets.experiments.schema.variants.fields import Field, value_text
from driftbench_assets.experiments.schema.variants.variants import Variant
from driftbench_assets.llm.types import Json


def example_rows(
    answers: Mapping[str, Mapping[str, list[Json]]],
    comparisons: Iterable[Comparison],
    order: list[str],
    baseline: Variant,
) -> Iterator[Json]:
    """`answers` are the valid ones by variant and prompt. Picks from `order`, which settles ties."""
    divergences: dict[str, list[float]] = {prompt: [] for prompt in order}
    for comparison in comparisons:
        for prompt, js in zip(comparison.prompts, comparison.js.tolist(), strict=True):
            if prompt in divergences:
                divergences[prompt].append(js)
    ranked = sorted((p for p in order if divergences[p]), key=lambda p: -round(np.mean(divergences[p]), 9))
    if not ranked:
        return
    picks = {ranked[len(ranked) // 2]: "median", ranked[-1]: "least divergent", ranked[0]: "most divergent"}
    shown = [field for field in baseline.fields if field.repeated or field.kind in ("text", "mixed")]
    for prompt in filter(picks.__contains__, ranked):
        for field in shown:
            for variant, by_prompt in answers.items():
                yield {
                    "prompt_id": prompt,
                    "field": field.name,
                    "variant": variant,
                    "picked_as": picks[prompt],
                    "text": _text(field, by_prompt[prompt][0]) if prompt in by_prompt else None,
                }


def _text(field: Field, answer: Json) -> str:
    found = field.found_in(answer)
    return json.dumps(found, ensure_ascii=False) if field.repeated else value_text(next(iter(found), None))
