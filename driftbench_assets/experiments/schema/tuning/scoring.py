"""Splits the labelled prompts, asks the study's models under one wording, and scores their answers."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.inputs import SchemaInputs
from driftbench_assets.experiments.schema.prompts import Prompts
from driftbench_assets.experiments.schema.sampling import cell_calls, samples_frame
from driftbench_assets.experiments.schema.settings import SchemaCell, SchemaRun, tuned_runs
from driftbench_assets.experiments.schema.tables import SCHEMA_PROMPTS
from driftbench_assets.experiments.schema.variants.variants import Field, Variant, list_answer
from driftbench_assets.hashing import text_digest
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.types import Json
from driftbench_assets.study.settings import StudySettings

# Fewer held-out prompts could not show a gain even if the wording mended them all.
_FEWEST = 6
T = TypeVar("T")
_COLUMNS = pl.Schema(
    {**dict.fromkeys(("model", "prompt_id", "field", "label", "answer"), pl.String()), "weight": pl.Float64()}
)


@dataclass(frozen=True)
class Example:
    id: str
    text: str
    labels: dict[str, str]

    @property
    def plain(self) -> str:
        return " ".join(self.text.casefold().split())

    @property
    def fingerprint(self) -> str:
        """Of the text alone, so that no seed, id or order can move a prompt or its duplicate."""
        return text_digest(self.plain)[:16]


@dataclass(frozen=True)
class Split:
    sources: list[Example]
    """Descriptions are written from these, and may quote them, so they score nothing."""
    racing: list[Example]
    held_out: list[Example]


def labelled_examples(prompts: Prompts) -> list[Example]:
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for row in prompts.labels.filter(labelling=1).iter_rows(named=True):
        labels[row["prompt_id"]][row["field"]] = row["value"]
    texts = prompts.prompts.select("prompt_id", "text").iter_rows()
    return [Example(prompt, text, labels[prompt]) for prompt, text in texts if prompt in labels]


def split_prompts(prompts: Prompts) -> Split:
    """Of prompts with the same words, only the shortest counts: its copies are no new evidence."""
    shortest: dict[str, Example] = {}
    for example in sorted(labelled_examples(prompts), key=lambda each: (len(each.plain), each.fingerprint)):
        shortest.setdefault(prompts.units.of(example.id), example)
    distinct = {example.fingerprint: example for example in shortest.values()}
    held_out, tuning = (
        [distinct[key] for key in sorted(distinct) if int(key, 16) % 2 == half] for half in (1, 0)
    )
    if min(len(held_out), len(tuning)) < _FEWEST:
        raise InputError(
            f"`tune` splits the labelled prompts in two, and needs at least {_FEWEST} distinct ones in each "
            f"half. There are {len(tuning)} and {len(held_out)}. Label more: 50 can show only a large gain."
        )
    # Every third in the order of the labels, so that each value has its share of the sources.
    sources = sorted(tuning, key=lambda example: sorted(example.labels.items()))[::3]
    taken = {example.id for example in sources}
    return Split(sources, [example for example in tuning if example.id not in taken], held_out)


@dataclass(frozen=True)
class Scored:
    answers: pl.DataFrame
    """Null for an invalid output. One model's weights for a prompt and field add up to 1."""
    input_tokens: float | None

    def by_prompt(self, **only: str) -> NDArray[np.float64]:
        """The share of right answers, averaged over models and fields, in the order of the prompts' ids."""
        rows = self.answers.filter(**only) if only else self.answers
        right = pl.col("weight").filter(pl.col("answer") == pl.col("label")).sum() / pl.sum("weight")
        # Rounded, since the order of a sum must not decide a tie.
        return rows.group_by("prompt_id").agg(right=right).sort("prompt_id")["right"].round(9).to_numpy()

    def given(self, field: str) -> dict[str, dict[str, float]]:
        """By prompt, the share of each answer."""
        rows = self.answers.filter(field=field)
        models = rows["model"].n_unique()
        found: dict[str, dict[str, float]] = {prompt: {} for prompt in rows["prompt_id"]}
        for prompt, answer, weight in rows.drop_nulls().select("prompt_id", "answer", "weight").rows():
            found[prompt][answer] = found[prompt].get(answer, 0) + weight / models
        return found


@dataclass(frozen=True)
class Grader:
    """Asks the tuned runs under a wording, and scores their answers against the labels."""

    study: StudySettings
    inputs: SchemaInputs
    asker: Asker

    @property
    def runs(self) -> list[SchemaRun]:
        return tuned_runs(self.study)

    async def score(self, variant: Variant, examples: Sequence[Example], test: str | None = None) -> Scored:
        """The search takes one sample a prompt. A `test`, named by its cell, takes each run's own number."""
        frames = await settled(self._samples(variant, examples, run, test) for run in self.runs)
        rows = [
            row for run, own in zip(self.runs, frames, strict=True) for row in self._rows(run, own, examples)
        ]
        total = pl.sum("weight").over("model", "prompt_id", "field")
        answers = pl.DataFrame(rows, _COLUMNS, orient="row").with_columns(weight=pl.col("weight") / total)
        tokens = [count for samples in frames for count in samples["input_tokens"] if count]
        return Scored(answers, float(np.mean(tokens)) if tokens else None)

    async def _samples(
        self, variant: Variant, examples: Sequence[Example], run: SchemaRun, test: str | None
    ) -> pl.DataFrame:
        cell = SchemaCell(
            run.model, float(run.temperature), run.method, variant.name, run.samples if test else 1
        )
        texts = SCHEMA_PROMPTS.frame({"prompt_id": example.id, "text": example.text} for example in examples)
        model, prompts = self.inputs.models[run.model], replace(self.inputs.prompts, prompts=texts)
        calls = cell_calls(cell, model, variant, prompts, self.inputs.schema.max_tokens)
        # The baseline's calls stay those of `run`, so that neither pays for them again.
        if variant.name != "baseline":
            fingerprints = {example.id: example.fingerprint for example in examples}
            places = [call.replicate.rpartition("#") for call in calls]
            calls = [
                replace(call, cell=test or "tune~search", replicate=f"{fingerprints[prompt]}#{sample}")
                for call, (prompt, _, sample) in zip(calls, places, strict=True)
            ]
        replies = await self.asker.ask_many(calls, batch=run.batch)
        return samples_frame(cell, model, variant, prompts, replies)

    def _rows(
        self, run: SchemaRun, samples: pl.DataFrame, examples: Sequence[Example]
    ) -> Iterator[tuple[object, ...]]:
        labels, each = {example.id: example.labels for example in examples}, len(samples) / len(examples)
        fields = [
            field for field in self.inputs.labelled_fields if run.method == "sampled" or not field.repeated
        ]
        for prompt, answer in samples.select("prompt_id", "answer").iter_rows():
            for field in (field for field in fields if field.name in labels[prompt]):
                for given, share in _shares(field, answer and json.loads(answer), run).items():
                    yield run.model, prompt, field.name, labels[prompt][field.name], given, share / each


async def settled(work: Iterable[Awaitable[T]]) -> list[T]:
    """As `gather`, but a failure waits for the others, so that no paid call is abandoned."""
    tasks = [asyncio.ensure_future(each) for each in work]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


def _shares(field: Field, answer: Json | None, run: SchemaRun) -> Mapping[str | None, float]:
    if answer is None:
        return {None: 1.0}
    if run.method == "exact":
        shares: dict[str | None, float] = answer.get(field.name, {}).get("probabilities", {None: 1.0})
        return shares
    return {list_answer(answer, field.name) if field.repeated else next(iter(field.shares(answer))): 1.0}
