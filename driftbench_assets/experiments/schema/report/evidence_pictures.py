"""The panels that show one cohort's findings, and the page of the figure that they are on."""

import polars as pl

from driftbench_assets.report.document import Picture
from driftbench_assets.report.figure_layout import paged, panel_name
from driftbench_assets.report.selection import Cohort, Tables, cohorts

ACCURACY_CAPTION = "The longer a bar, the more answers were right with that wording."
CHANGE_CAPTION = "The longer a bar, the more answers that wording changes, for better or for worse."
_COHORTS_A_PAGE = 6


def accuracy_pages(tables: Tables) -> dict[str, list[Cohort]]:
    return _pages("accuracy", tables["schema_choices"])


def change_pages(tables: Tables) -> dict[str, list[Cohort]]:
    return _pages("answers_changed", tables["schema_verdicts"])


def _pages(name: str, rows: pl.DataFrame) -> dict[str, list[Cohort]]:
    return paged(name, cohorts(rows), _COHORTS_A_PAGE)


def accuracy_picture(tables: Tables, cohort: Cohort) -> Picture:
    """One panel for each labelled field."""
    page = next((page for page, own in accuracy_pages(tables).items() if cohort in own), "accuracy")
    return Picture(f"{page}.png", ACCURACY_CAPTION, (panel_name(cohort),))


def change_picture(tables: Tables, cohort: Cohort) -> Picture:
    """One panel for each field with a fixed set of answers."""
    page = next((page for page, own in change_pages(tables).items() if cohort in own), "answers_changed")
    return Picture(f"{page}.png", CHANGE_CAPTION, (panel_name(cohort),))
