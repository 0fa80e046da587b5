"""A panel's scales, drawn from its locators. Matplotlib's own ticks take a quarter of the drawing time."""

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN
from matplotlib.ticker import FixedLocator, PercentFormatter
from matplotlib.transforms import offset_copy

from driftbench_assets.report.looks import FAINT, MUTED


def as_shares(axis: Axis) -> None:
    axis.set_major_locator(FixedLocator([0, 0.25, 0.5, 0.75, 1]))
    axis.set_major_formatter(PercentFormatter(1, decimals=0))


def ticks(axis: Axis) -> dict[float, str]:
    """The labels in view, by their place."""
    low, high = sorted(axis.get_view_interval())
    places = [float(place) for place in axis.get_major_locator()() if low <= place <= high]
    return dict(zip(places, axis.get_major_formatter().format_ticks(places), strict=True))


def draw_scales(ax: Axes) -> None:
    """A line with ticks along the foot, and a labelled grid line at each tick of the y axis."""
    if not ax.axison:
        return
    ax.set_axis_off()
    figure, along, across = ax.get_figure(root=True), ax.get_xaxis_transform(), ax.get_yaxis_transform()
    x, y = ticks(ax.xaxis), ticks(ax.yaxis)
    foot = Line2D([*ax.get_xlim(), *x], [0] * (2 + len(x)), color=MUTED, linewidth=0.7, transform=along)
    foot.set(marker=TICKDOWN, markevery=slice(2, None), markersize=3, markeredgewidth=0.7, clip_on=False)
    ax.figure.add_artist(foot)
    below, beside = offset_copy(along, figure, y=-13, units="points"), offset_copy(across, figure, x=-0.03)
    for place, label in x.items():
        ax.text(place, 0, label, ha="center", transform=below)
    for place, label in y.items():
        ax.text(0, place, label, ha="right", va="center_baseline", transform=beside)
    if y:
        ax.hlines(list(y), 0, 1, transform=across, color=FAINT, linewidth=0.7, zorder=0)
