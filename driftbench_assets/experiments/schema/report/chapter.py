"""All that the schema experiment adds to the findings and the report."""

import polars as pl

from driftbench_assets.experiments.schema.report import methods, sections, tuning
from driftbench_assets.experiments.schema.report.answers import WARNINGS, schema_answers
from driftbench_assets.experiments.schema.report.captions import captions
from driftbench_assets.experiments.schema.report.findings import schema_findings
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.study_sections import statuses

_STATUSES = "Schema: an invalid output is never sampled again"


def schema_chapter(tables: Tables) -> Chapter:
    invalid = {"Invalid in all": (~pl.col("valid")).sum()}
    return Chapter(
        findings=[*tuning.findings(tables), *schema_findings(tables)],
        answers=[*tuning.answers(tables), *schema_answers(tables)],
        warnings=WARNINGS,
        terms=sections.terms(tables),
        captions=captions(tables),
        results={"Schema wording": sections.results(tables), "Tuning": tuning.results(tables)},
        statuses=statuses(_STATUSES, tables["schema_samples"], "variant", **invalid),
        examples={"Example outputs": sections.examples(tables)},
        methods=[methods.design(tables)],
        result_tables=(
            "schema_choices",
            "schema_tuning",
            "schema_verdicts",
            "schema_results",
            "schema_sensitivity",
            "schema_label_agreement",
        ),
    )
