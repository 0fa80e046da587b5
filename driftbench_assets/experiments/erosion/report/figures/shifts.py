"""Each shift in a log, day by day."""

from datetime import date
from functools import partial

import polars as pl

from driftbench_assets.experiments.erosion.report.figures.lines import FEWEST_CHATS, SHARE_LIMITS
from driftbench_assets.experiments.erosion.report.watching import chats_of, shift_pages
from driftbench_assets.experiments.erosion.verdicts.shifts import segment_in_words
from driftbench_assets.masking import mask
from driftbench_assets.report.drawing import Drawings
from driftbench_assets.report.selection import Row, Tables
from driftbench_assets.report.sheet import INK, MUTED, Look, PlotArea, Sheet, as_shares

_BEFORE, _AFTER = Look(INK, "o"), Look("#D55E00", "v")


def shift_drawings(tables: Tables) -> Drawings:
    return {name: partial(_page, shifts) for name, shifts in shift_pages(tables).items()}


def _page(shifts: list[Row], tables: Tables) -> Sheet:
    sheet = Sheet("Rules kept, day by day")
    for shift in shifts:
        judge = ", according to the judge" if shift["judged"] else ""
        panel = sheet.plot(
            shift["panel"],
            shift["score"],
            f"{shift['model']}, {mask(segment_in_words(shift)) or 'all chats'}",
            x_label="Day (UTC)",
            y_label=f"Chats that keep the rule, where it applies{judge}",
            right=0.22,
        )
        _draw(panel, shift, chats_of(tables, shift))
    return sheet


def _draw(panel: PlotArea, shift: Row, chats: pl.DataFrame) -> None:
    known = chats.filter(pl.col("applied") > 0, ~pl.col("unknown"))
    days = known.group_by("day").agg(kept=1 - pl.mean("broken"), chats=pl.len()).sort("day")
    ax, since = panel.ax, shift["since"].toordinal()
    first, last = (day.toordinal() for day in days["day"][[0, -1]])
    end = shift["recovered"].toordinal() if shift["recovered"] else last + 1
    is_low = pl.col("day").is_between(shift["since"], date.fromordinal(end), "left")
    groups = days.group_by(is_low, pl.col("chats") < FEWEST_CHATS, maintain_order=True)
    for (low, few), own in groups:
        at, look = [day.toordinal() for day in own["day"]], _AFTER if low else _BEFORE
        ax.plot(at, own["kept"], linestyle="", markersize=3.3, alpha=0.3 if few else 1, **look.dots)
        if few:
            panel.notes.append(f"Faint dots rest on fewer than {FEWEST_CHATS} chats.")
    ax.plot([first, since - 0.5], [shift["kept_before"]] * 2, **_BEFORE.dashes)
    ax.plot([since - 0.5, end - 0.5], [shift["kept_after"]] * 2, **_AFTER.dashes)
    ax.axvline(since - 0.5, color=MUTED, linewidth=0.7)
    # Labels that would run into the shift's own are left out.
    ticks = [since, *(day for day in (first, last) if abs(day - since) > (last - first) / 4)]
    ax.set_xticks(ticks, [f"{day.day} {day:%b}" for day in map(date.fromordinal, ticks)])
    ax.set_ylim(SHARE_LIMITS)
    as_shares(ax.yaxis)
