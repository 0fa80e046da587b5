"""The erosion experiment's figures, but for the map of embeddings."""

from driftbench_assets.experiments.erosion.report import margin_figures
from driftbench_assets.experiments.erosion.report.compliance_figure import compliance_drawings
from driftbench_assets.experiments.erosion.report.reminder_figure import reminder_figure
from driftbench_assets.experiments.erosion.report.retention_figure import retention_drawings
from driftbench_assets.experiments.erosion.report.specification_curve import specification_curve
from driftbench_assets.report.drawing import render
from driftbench_assets.report.selection import Tables


def erosion_figures(tables: Tables) -> dict[str, bytes]:
    """PNG and PDF files by name. A figure with no data is left out."""
    drawings = {
        **compliance_drawings(tables),
        **retention_drawings(tables),
        "trajectory": margin_figures.trajectory,
        "last_turn": margin_figures.last_turn,
        "small_multiples": margin_figures.small_multiples,
        "specification_curve": specification_curve,
        "reminders": reminder_figure,
    }
    return render(tables, drawings)
