"""One bar for each wording: how often it is right, and how many answers it changes."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from driftbench_assets.experiments.schema.report.evidence_pictures import accuracy_pages, change_pages
from driftbench_assets.report import drawing as d
from driftbench_assets.report import wording as w
from driftbench_assets.report.figure_layout import panel_name
from driftbench_assets.report.looks import INK, Look
from driftbench_assets.report.scales import as_shares
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts, in_order, rows_by
from driftbench_assets.report.sheet import Sheet

_SHOWN, _WORSE, _PLAIN = "#6db3dc", "#f0a875", "#c9c9c9"
_YOURS = Look(INK)
_ACCURACY = {
    "better": ("better", _SHOWN),
    "worse": ("worse", _WORSE),
    "same": ("as good as yours", _PLAIN),
    "inconclusive": ("not settled", _PLAIN),
}
_CHANGE = {
    "no_effect": "within your bound",
    "inconclusive": "not settled",
    "not_applicable": "not tested against chance",
}


def wording_drawings(tables: Tables) -> d.Drawings:
    return {name: partial(_accuracy, page) for name, page in accuracy_pages(tables).items()} | {
        name: partial(_changes, page) for name, page in change_pages(tables).items()
    }


def _bars(ax: Axes, middles: list[float], shares: list[float], colours: list[str]) -> None:
    ax.barh(middles, shares, 0.15, color=colours)
    ax.set_xlim(0, 1)
    as_shares(ax.xaxis)


def _accuracy(page: list[Cohort], tables: Tables) -> Sheet:
    """The strokes are the paired intervals that the verdicts rest on, measured from the baseline's bar.

    Each wording's own interval would overlap the baseline's even where it is shown to be better.
    """
    choices = tables["schema_choices"]
    sheet = Sheet(
        "Right answers with each wording",
        "A black stroke shows how far from your wording another may truly be: "
        "if it crosses the dashed line, the difference could be chance.",
    )
    every = cohorts(choices)
    for cohort in page:
        own = cohort.rows(choices)
        for field in in_order(own["field"]):
            rows = rows_by(own.filter(field=field), "variant")
            yours = rows[0]["baseline_accuracy"]
            labels = [f"your wording (baseline): {w.percent(yours)}"] + [
                f"{row['variant']}: {w.percent(row['accuracy'])}, {_ACCURACY[row['verdict']][0]}"
                for row in rows
            ]
            panel, middles = sheet.rows(
                panel_name(cohort), field, d.cohort_title(cohort, every), labels, x_label="Right answers"
            )
            colours = [_PLAIN, *(_ACCURACY[row["verdict"]][1] for row in rows)]
            _bars(panel.ax, middles, [yours, *(row["accuracy"] for row in rows)], colours)
            low, high = (np.clip([yours + row[end] for row in rows], 0, 1) for end in ("ci_low", "ci_high"))
            panel.ax.hlines(middles[1:], low, high, color=INK, linewidth=1.3)
            d.mark_rows(panel.ax, yours, middles, clip_on=False, **_YOURS.dashes)
            panel.legend["your wording"] = _YOURS
    return sheet


def _changes(page: list[Cohort], tables: Tables) -> Sheet:
    """With no intervals: the verdicts come from a permutation test, which a bootstrap need not match."""
    key = ["model", "temperature", "method", "variant", "field"]
    sizes = tables["schema_results"].filter(metric="answers_changed")
    verdicts = tables["schema_verdicts"].join(
        sizes.select(*key, changed=pl.col("estimate").clip(0, 1)), key, "left"
    )
    sheet = Sheet("Answers that each wording changes", "A blue bar is a change that chance does not explain.")
    every = cohorts(verdicts)
    for cohort in page:
        own = cohort.rows(verdicts)
        for field in in_order(own["field"]):
            rows = rows_by(own.filter(field=field), "variant")
            panel, middles = sheet.rows(
                panel_name(cohort),
                field,
                d.cohort_title(cohort, every),
                map(_change_label, rows),
                x_label="Answers that differ from those to your wording",
            )
            colours = [_SHOWN if row["verdict"] == "effect" else _PLAIN for row in rows]
            _bars(panel.ax, middles, [row["changed"] or 0 for row in rows], colours)
    return sheet


def _change_label(row: Row) -> str:
    size = None if row["changed"] is None else w.percent(row["changed"])
    if row["verdict"] == "effect":
        return f"{row['variant']}: {size if row['changed'] else 'some, too few to count'}"
    return f"{row['variant']}: {', '.join(filter(None, [size, _CHANGE[row['verdict']]]))}"
