"""How to read each whole figure of the erosion experiment."""

from driftbench_assets.experiments.erosion.report.evidence_pictures import MARGIN_CAPTION, probe_pages
from driftbench_assets.experiments.erosion.report.standings import Standing, pages
from driftbench_assets.report.selection import Tables

_BY_DEPTH = "The same test questions were asked at each point of the chat, so a line that drops is a loss."
_BY_TURN = "Each rule and score at each turn, the worst first: a line that drops is a loss."
_OTHERS = {
    "trajectory": MARGIN_CAPTION,
    "last_turn": "The further right a dot, the more that chat's last reply sounds like your documents.",
    "small_multiples": "A result is more believable if it lies on the same side of zero for every embedder "
    "(the model that measures how alike two texts are).",
    "specification_curve": "The same comparison, analysed in different ways: it is more believable if the "
    "dots stay on one side of zero.",
    "umap": "Texts that sound alike lie close together; the directions and the gaps between groups mean "
    "nothing.",
    "reminders": "Each way of giving the context, the cheapest first: the further right, the more the "
    "replies sound like your documents.",
}


def captions(tables: Tables, found: list[Standing]) -> dict[str, str]:
    """By the figure's name, in the order to show them."""
    return dict.fromkeys(probe_pages(tables), _BY_DEPTH) | dict.fromkeys(pages(found), _BY_TURN) | _OTHERS
