"""What `compare` compares of one cell: a number for each prompt and its copies."""

import json

import polars as pl

from driftbench_assets.engine.comparison.rows import of_model, required_rows
from driftbench_assets.engine.experiment import Measurements
from driftbench_assets.experiments.schema.cells import SchemaCell
from driftbench_assets.experiments.schema.units import Units
from driftbench_assets.experiments.schema.variants.fields import list_answer
from driftbench_assets.report.selection import Tables


def measurements(tables: Tables, cell: SchemaCell) -> Measurements:
    own = of_model(cell) & (pl.col("method") == cell.method) & (pl.col("variant") == cell.variant)
    samples = required_rows(tables["schema_samples"], own, cell, "samples")
    validity = dict(samples.group_by("prompt_id").agg(pl.mean("valid")).sort("prompt_id").iter_rows())
    answers = tables["schema_distributions"].filter(own)
    if any(validity.values()) and tables["schema_labels"].height and cell.method == "sampled":
        required_rows(answers, own, cell, "distributions")
    # An exact run is held to the schema by a grammar, so its validity says nothing about the model.
    scores: dict[tuple[str, str | None], dict[str, float]] = (
        {("validity", None): validity} if cell.method == "sampled" else {}
    )
    labels = tables["schema_labels"].filter(pl.col("labelling") == 1).sort("field")
    for (field,), labelled in labels.group_by("field", maintain_order=True):
        given = answers.filter(pl.col("field") == field)
        if given.is_empty() and any(validity.values()):
            continue  # An exact run gives no distribution for a list.
        # Only a list has labels that are none of the field's values. `schema_fields` may be stale here.
        if (label := labelled["value"][0]).startswith("[") and label not in given["value"]:
            given = _list_shares(samples.filter("valid"), field)
        matches = labelled.join(given, ["prompt_id", "value"])
        right = dict(matches.select("prompt_id", "probability").iter_rows())
        scores["accuracy", field] = {
            prompt: right.get(prompt, 0.0) * validity[prompt]
            for prompt in labelled["prompt_id"]
            if prompt in validity
        }
    units = Units(tables["schema_prompts"])
    return {key: dict(units.scores(by_prompt).items()) for key, by_prompt in scores.items()}


def _list_shares(valid: pl.DataFrame, field: str) -> pl.DataFrame:
    """A list is right only as a whole, which the distributions over its items cannot tell."""
    lists = pl.Series([list_answer(json.loads(answer), field) for answer in valid["answer"]], dtype=pl.String)
    counts = valid.with_columns(value=lists).group_by("prompt_id", "value").len()
    return counts.with_columns(probability=pl.col("len") / pl.sum("len").over("prompt_id"))


def comparison_notes(tables: Tables, compared: bool) -> list[str]:
    if not compared:
        return [
            "They share only exact runs with no labelled field. Add the right answers to the prompts, "
            'or a run with method = "sampled" for both.'
        ]
    labelled = set(tables["schema_labels"].filter(labelling=1)["field"])
    if not labelled:
        return [
            "Accuracy was not compared, since no prompt has a label. `driftbench plan` lists unused columns."
        ]
    others = sorted(set(tables["schema_distributions"]["field"].unique()) - labelled)
    listed = ", ".join(f"`{field}`" for field in others)
    return [f"Accuracy was not compared for the fields without labels: {listed}."] if others else []
