"""Simulated schema studies, passed through the product's own tables and analysis."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from driftbench_assets.experiments.schema.analysis.cohort import CohortAnalysis
from driftbench_assets.experiments.schema.analysis.distributions import distributions_frame
from driftbench_assets.experiments.schema.settings import Schema, SchemaCell, SchemaRun
from driftbench_assets.experiments.schema.tables import SCHEMA_LABELS, SCHEMA_PROMPTS, SCHEMA_SAMPLES
from driftbench_assets.experiments.schema.variants.normalising import normalise
from driftbench_assets.experiments.schema.variants.variants import Variant


def schema_spec(baseline=Path("schema.json"), **keys):
    if "telco" not in keys:
        keys.setdefault("prompts", Path("prompts.csv"))
    return Schema(baseline=baseline, runs=[SchemaRun(model="m", temperature=1.0)], **keys)


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def baseline_of(raw):
    schema = normalise(raw).schema
    return Variant("baseline", schema, schema)


def draw(rng, probabilities, samples):
    """Prompts by samples: the index of each answer."""
    below = probabilities.cumsum(axis=1)[:, None, :-1]
    return (rng.random((len(probabilities), samples, 1)) >= below).sum(axis=2)


def analyse(
    truth, rng, samples=20, temperature=1.0, method="sampled", labels=(), valid=None, enumerated=True
):
    """`truth[variant][field]` is prompts by values; the values are named v0, v1 and so on."""
    fields = truth["baseline"]
    names = {field: [f"v{i}" for i in range(table.shape[1])] for field, table in fields.items()}
    baseline = baseline_of(object_of(**{field: {"enum": values} for field, values in names.items()}))
    ids = [f"p{i}" for i in range(len(next(iter(fields.values()))))]
    all_samples, all_distributions = [], []
    for variant, tables in truth.items():
        if method == "exact":
            answers = [[_exact_answer(tables, names, row, enumerated)] for row in range(len(ids))]
        else:
            drawn = {field: draw(rng, table, samples).tolist() for field, table in tables.items()}
            answers = [
                [{field: f"v{drawn[field][row][i]}" for field in drawn} for i in range(samples)]
                for row in range(len(ids))
            ]
        cell = {"model": "m", "temperature": temperature, "method": method, "variant": variant}
        valid_samples = round((valid or {}).get(variant, 1) * samples)
        frame = SCHEMA_SAMPLES.frame(
            {**cell, "prompt_id": key, "sample": i, "valid": i <= valid_samples, "answer": json.dumps(answer)}
            for key, row in zip(ids, answers, strict=True)
            for i, answer in enumerate(row, 1)
        )
        all_samples.append(frame)
        all_distributions.append(distributions_frame(SchemaCell(**cell, samples=samples), baseline, frame))
    return CohortAnalysis(
        pl.concat(all_samples),
        pl.concat(all_distributions),
        SCHEMA_LABELS.frame(labels),
        SCHEMA_PROMPTS.frame({"prompt_id": key, "position": i, "text": key} for i, key in enumerate(ids, 1)),
        baseline,
        schema_spec(
            variants=[], custom={variant: Path("other.json") for variant in truth if variant != "baseline"}
        ),
        0.05,
        int(rng.integers(2**31)),
        0.05,
    ).tables()


def _exact_answer(tables, names, row, enumerated):
    return {
        field: {
            "probabilities": dict(zip(names[field], np.asarray(table[row], float).tolist(), strict=True)),
            "valid_mass": 1.0,
            "exact": enumerated,
        }
        for field, table in tables.items()
    }
