import numpy as np
import polars as pl
import pytest

from driftbench_assets.experiments.schema import tables as tables
from tests.benchmarks import bench_schema_null as calibration
from tests.support.schema_studies import analyse


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def everywhere(probabilities, prompts):
    return {"f": np.tile(np.array(probabilities, float), (prompts, 1))}


def study(rng, ours, theirs, prompts, **options):
    return analyse(
        {"baseline": everywhere(ours, prompts), "vacuous": everywhere(theirs, prompts)}, rng, **options
    )


def estimates(found, variant="vacuous"):
    return dict(found["schema_results"].filter(variant=variant).select("metric", "estimate").iter_rows())


def only_verdict(found):
    return found["schema_verdicts"].row(0, named=True)


@pytest.mark.parametrize("arity", [2, 8])
def test_excess_is_zero_where_noise_alone_raises_js(rng, arity):
    floor, excess, _ = calibration.mean_excess(rng, arity, 60)
    assert floor == pytest.approx({2: 0.019, 8: 0.152}[arity], abs=0.005)
    assert abs(excess) < 0.003


def test_false_positives_and_coverage(rng):
    assert np.mean([calibration.null_study(6, 8, [4], 1)(rng) for _ in range(300)]) < 0.08
    assert np.mean([calibration.accuracy_study(5, 0.95, 0.1)(rng) for _ in range(300)]) > 0.93


def test_a_planted_shift_is_found_in_its_field_and_no_other(rng):
    fields = {f"f{arity}": rng.dirichlet(np.ones(arity), 50) for arity in (2, 4, 6)}
    shifted = {**fields, "f4": 0.7 * fields["f4"] + [0.3, 0, 0, 0]}
    found = analyse({"baseline": fields, "names_only": fields, "vacuous": shifted}, rng)
    verdicts = found["schema_verdicts"]
    assert verdicts.filter(verdict="effect").select("variant", "field").rows() == [("vacuous", "f4")]
    assert verdicts.filter(field="f2")["verdict"].to_list() == ["no_effect"] * 2
    assert found["schema_sensitivity"].select("rank", "field", "strongest_variant").row(0) == (
        1,
        "f4",
        "vacuous",
    )
    for table in (tables.SCHEMA_RESULTS, tables.SCHEMA_VERDICTS, tables.SCHEMA_SENSITIVITY):
        table.conform(found[table.name])
    tested = found["schema_results"].filter(metric="js_excess").sort("p_value")
    assert tested["p_adjusted"][0] == pytest.approx(6 * tested["p_value"][0])
    assert found["schema_results"].filter(~pl.col("estimate").is_between("ci_low", "ci_high")).is_empty()


def test_temperature_zero_anchor_and_accuracy(rng):
    ours, theirs = np.eye(2)[[0] * 10], np.eye(2)[[1] * 4 + [0] * 6]
    labels = [{"prompt_id": f"p{i}", "field": "f", "labelling": 1, "value": "v0"} for i in range(10)]
    labels += [
        {"prompt_id": f"p{i}", "field": "f", "labelling": 2, "value": f"v{int(i > 4)}"} for i in range(10)
    ]
    found = analyse({"baseline": {"f": ours}, "vacuous": {"f": theirs}}, rng, 3, 0.0, labels=labels)
    expected = {
        "mode_flip_rate": 0.4,
        "js": 0.4,
        "accuracy": 0.6,
        "accuracy_agreed": 0.2,
        "delta_accuracy": -0.4,
    }
    assert {metric: estimates(found)[metric] for metric in expected} == pytest.approx(expected)
    assert only_verdict(found)["verdict"] == "effect"


def test_an_invalid_output_is_a_wrong_one(rng):
    labels = [{"prompt_id": "p0", "field": "f", "labelling": 1, "value": "v0"}]
    found = study(rng, [1, 0], [1, 0], 12, labels=labels, valid={"vacuous": 0.5})
    assert (estimates(found)["validity"], estimates(found)["accuracy"]) == (0.5, 0.5)
    assert only_verdict(found)["verdict"] == "inconclusive"
    assert "50% of the variant's" in only_verdict(found)["caveat"]


@pytest.mark.parametrize(
    ("prompts", "options", "verdict", "reason"),
    [
        (12, {}, "no_effect", "smaller than 0.02 bits"),
        (4, {}, "inconclusive", "at least 10 prompts"),
        (1, {}, "inconclusive", "would need about 10 prompts"),
        (12, {"samples": 2}, "inconclusive", "at least 5 valid samples"),
        (12, {"samples": 1}, "not_applicable", "One valid sample"),
        (12, {"valid": {"vacuous": 0}}, "not_applicable", "No prompt has an answer"),
        (12, {"valid": {"vacuous": 0, "baseline": 0}}, "not_applicable", "No prompt has an answer"),
        (1, {"method": "exact"}, "not_applicable", "at least 2 prompts"),
    ],
)
def test_no_effect_is_claimed_only_on_enough_data(rng, prompts, options, verdict, reason):
    found = only_verdict(study(rng, [1, 0], [1, 0], prompts, **options))
    assert found["verdict"] == verdict
    assert reason in found["reason"]


def test_an_exact_run_is_tested_against_the_bound(rng):
    slight, clear = (
        study(rng, [0.5, 0.5], theirs, 12, method="exact") for theirs in ([0.52, 0.48], [0.68, 0.32])
    )
    assert (only_verdict(slight)["verdict"], only_verdict(clear)["verdict"]) == ("no_effect", "effect")
    assert estimates(clear)["js_null"] == 0
    noisy = only_verdict(study(rng, [0.5, 0.5], [0.68, 0.32], 12, method="exact", enumerated=False))
    assert (noisy["verdict"], "were sampled" in noisy["caveat"]) == ("inconclusive", True)


def test_a_variant_that_lost_its_data_still_counts_in_holms_family(rng):
    truth = {name: everywhere([0.5, 0.5], 12) for name in ("baseline", "names_only")}
    found = analyse(truth | {"vacuous": everywhere([1, 0], 12)}, rng, valid={"names_only": 0})
    row = found["schema_results"].filter(variant="vacuous", metric="js_excess").row(0, named=True)
    assert row["p_adjusted"] == pytest.approx(2 * row["p_value"])
