import numpy as np
import polars as pl
import pytest

from driftbench_assets.experiments.erosion.report.figures import embedding_map
from driftbench_assets.experiments.erosion.report.figures.scores import erosion_figures
from driftbench_assets.experiments.erosion.report.figures.umap_layout import layout
from driftbench_assets.experiments.schema.report.figures import schema_figures
from driftbench_assets.report import drawing
from tests.experiments.erosion.margin.simulation import World, cohort_of, with_rules
from tests.report.studies import QUICK, embedding_parts, erosion_parts, recorded, schema_part, warehouse

pytestmark = pytest.mark.filterwarnings("error")


def pairs(*names):
    return {f"{name}.{kind}" for name in names for kind in ("png", "pdf")}


@pytest.fixture
def drawn(monkeypatch):
    """The figures themselves in place of their files."""
    monkeypatch.setattr(drawing, "_saved", lambda figure, *_: figure)


def test_every_erosion_figure_is_drawn_whatever_the_names():
    world = World(arms=("control", "treatment", "remind_every_2"), sessions=4, turns=4)
    cohort = with_rules(cohort_of(world, model="模型 $\\bad{$"), **{"_$^$": pl.col("turn") > 1})
    files = erosion_figures(warehouse(*erosion_parts(cohort, assets=(*QUICK, "erosion_multiverse"))))
    assert set(files) == pairs(
        "trajectory", "last_turn", "small_multiples", "specification_curve", "compliance", "reminders"
    )
    assert all(content.startswith((b"\x89PNG", b"%PDF")) for content in files.values())


def test_files_are_the_same_at_any_time_and_in_any_row_order(monkeypatch):
    tables = warehouse(schema_part())
    first = schema_figures(tables)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    assert set(first) == pairs("accuracy", "answers_changed", "js_by_arity", "sensitivity")
    assert schema_figures({name: frame.reverse() for name, frame in tables.items()}) == first


@pytest.mark.parametrize("draw", [erosion_figures, schema_figures, embedding_map.erosion_map])
def test_no_data_gives_no_figure(draw):
    assert draw(warehouse()) == {}


@pytest.mark.parametrize(
    ("cohort", "names"),
    [
        (recorded(World()), ("trajectory", "small_multiples")),
        (cohort_of(World(arms=("system",), sessions=1, turns=1)), ("trajectory", "last_turn")),
    ],
)
def test_a_thin_design_gets_the_figures_that_it_supports(cohort, names):
    assert set(erosion_figures(warehouse(*erosion_parts(cohort)))) == pairs(*names)


def test_the_figures_show_the_tables_values_in_one_colour_per_arm(drawn):
    tables = warehouse(*erosion_parts(cohort_of(World(level={"treatment": 0.03}))))
    figures = erosion_figures(tables)
    curve = figures["trajectory.png"].axes[0].lines[1]
    dots = figures["last_turn.png"].axes[0].lines[2]
    assert list(curve.get_ydata()) == pytest.approx(
        list(tables["erosion_trajectories"].filter(arm="treatment")["margin"]), abs=0.002
    )
    assert list(dots.get_xdata()) == list(
        tables["erosion_margins"].filter(arm="treatment", turn=20)["margin"]
    )
    assert curve.get_color() == dots.get_color()


def test_the_noise_floor_is_drawn_under_each_divergence(drawn):
    tables = warehouse(schema_part())
    bars = schema_figures(tables)["js_by_arity.png"].axes[1].collections[0].get_segments()
    floors = tables["schema_results"].filter(metric="js_null", variant="vacuous").sort("arity")["estimate"]
    assert [bar[1, 1] for bar in bars] == list(floors)


def test_umap_keeps_clusters_apart_even_with_identical_texts():
    cluster = np.repeat([0, 1, 2], 14)
    vectors = np.eye(8)[cluster] + np.random.default_rng(0).normal(0, 0.1, (42, 8)) * (cluster > 0)[:, None]
    places = layout(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    distances = np.linalg.norm(places[:, None] - places, axis=2) + np.diag(np.full(42, np.inf))
    assert (cluster[distances.argmin(axis=1)] == cluster).all()


def test_the_map_samples_replies_and_says_so(drawn, monkeypatch):
    monkeypatch.setattr(embedding_map, "layout", lambda vectors: vectors[:, :2])
    tables = warehouse(*erosion_parts(cohort_of(World())), embedding_parts(World()))
    figure = embedding_map.erosion_map(tables)["umap.png"]
    assert [len(line.get_xdata()) for line in figure.axes[0].lines] == [12, 12, 100, 100]
    assert figure.axes[0].lines[0].get_xdata().min() > 0.9  # the institutional documents lie along that axis
    assert "200 of 480 replies" in " ".join(text.get_text() for text in figure.texts)
