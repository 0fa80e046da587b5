"""What each analysis gives for seeded inputs. Changing an input here means making every record anew."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin import steps as analysis_steps
from driftbench_assets.experiments.erosion.margin.catalogue import COHORT_ANALYSES, STUDY_ANALYSES
from driftbench_assets.experiments.erosion.verdicts.scores import ScoreSpec, probe_verdicts, score_verdicts
from driftbench_assets.experiments.erosion.verdicts.steps import erosion_score_verdicts
from driftbench_assets.experiments.schema.analysis.distributions import distributions_frame
from driftbench_assets.experiments.schema.settings import SchemaCell
from driftbench_assets.experiments.schema.steps import schema_distributions, schema_results
from driftbench_assets.experiments.schema.tables import SCHEMA_SAMPLES
from tests.experiments.erosion.margin.simulation import World, cohort_of, edited, with_rules, with_vectors
from tests.experiments.erosion.sources.probes.calibration import Probes, frame_of
from tests.support.schema_studies import analyse, baseline_of, object_of

STEPS = {
    step.name: step
    for step in (
        *map(analysis_steps._cohort_step, COHORT_ANALYSES),
        *map(analysis_steps._study_step, STUDY_ANALYSES),
        erosion_score_verdicts,
        schema_distributions,
        schema_results,
    )
}
_TURN, _SESSION, _MARGIN = pl.col("turn"), pl.col("session"), pl.col("margin")


def outputs(asset):
    """One mapping of tables for each case."""
    if asset == "erosion_score_verdicts":
        return _score_verdicts()
    if asset == "schema_distributions":
        return _distributions()
    if asset == "schema_results":
        return _schema_results()
    analysis = next(a for a in (*COHORT_ANALYSES, *STUDY_ANALYSES) if a.asset == asset)
    if analysis in COHORT_ANALYSES:
        return [analysis.run(cohort) for cohort in (_scripted(0), _scripted(1, paired=True), _recorded())]
    others = ({"model": "n"}, {"temperature": 0.7}, {"embedder": "f", "primary": False})
    return [
        analysis.run([_scripted(seed, paired, **keys) for seed, keys in enumerate(({}, *others))])
        for paired in (False, True)
    ]


def _complete(cohort):
    return with_vectors(with_rules(cohort, high=_MARGIN > 0.045, early=_TURN <= _SESSION), documents=5)


@cache
def _scripted(seed, paired=False, **keys):
    """With refused replies and missing rows."""
    further = ("no_context",) if paired else ("remind_every_2", "control_filler")
    world = World(sessions=9, turns=7, arms=("control", "treatment", *further), counterbalanced=paired)
    world = replace(world, level={"control": -0.02}, change={"control": -0.02}, missing=0.06, rho=0.4)
    cohort = cohort_of(replace(world, session_sd=0.02, slope_sd=0.004, topic_sd=0.005), seed, **keys)
    return _complete(edited(cohort, keep=(_SESSION != 2) | (_TURN != 3)))


@cache
def _recorded():
    """Chats of 1 to 12 turns, with tied margins."""
    world = World(turns=12, arms=("observed",), change={"observed": -0.03}, missing=0.06, rho=0.4)
    return _complete(
        edited(cohort_of(world, temperature=None), keep=_TURN <= _SESSION, margin=_MARGIN.round(2))
    )


def _score_verdicts():
    """A rule, a judged rule with labels, and a score with no limits."""
    cases, drawn = [], (_SESSION + _TURN) % 3 == 0
    for cohort in (_scripted(0), _scripted(1, paired=True), _recorded()):
        replies = cohort.margins.with_columns(unit=_SESSION, time=_TURN, status=pl.lit("scored"))
        labels = {
            "judged": _MARGIN.is_not_null(),
            "label": _MARGIN > 0.04,
            "probability": pl.when(drawn).then(1 / 3),
        }
        for score, columns in (
            (ScoreSpec("rule", 0.05), {"value": _MARGIN > 0.045}),
            (ScoreSpec("judged", 0.05, judged=True), {"value": _MARGIN > 0.045, **labels}),
            (ScoreSpec("own", 0.01, is_share=False), {"value": _MARGIN}),
        ):
            frame = replies.with_columns(score=pl.lit(score.name), **columns)
            verdicts, means = score_verdicts(frame, [score], 0.05, cohort.design.paired)
            own = zip(erosion_score_verdicts.tables, (map(vars, verdicts), means[:3], []), strict=True)
            cases.append({table.name: table.frame(rows) for table, rows in own})
    for world in (Probes(left=0.5), Probes(is_share=True, start=0.8, left=0.5), Probes(start=0.05)):
        score = ScoreSpec("s", world.bound, world.is_share, needs_context=True)
        found = probe_verdicts(frame_of(world.arms(np.random.default_rng(0))), [score], 0.05)
        own = zip(
            erosion_score_verdicts.tables, (map(vars, found.verdicts), [], found.retention), strict=True
        )
        cases.append({table.name: table.frame(rows) for table, rows in own})
    return cases


def _schema_results():
    rng = np.random.default_rng(0)
    fields = {f"f{arity}": rng.dirichlet(np.ones(arity), 12) for arity in (2, 4)}
    shifted = fields | {"f4": 0.4 * fields["f4"] + [0.6, 0, 0, 0]}
    truth = {"baseline": fields, "names_only": fields, "vacuous": shifted}
    labels = [
        {"prompt_id": f"p{i}", "field": "f4", "labelling": labelling, "value": f"v{i % (2 + labelling)}"}
        for i in range(12)
        for labelling in (1, 2)
    ]
    return [
        analyse(truth, rng, samples=8, labels=labels, valid={"names_only": 0.75}),
        analyse(truth, rng, method="exact", labels=labels),
    ]


def _distributions():
    tags = {"type": "array", "items": {"enum": ["x", "y"]}}
    tier = {"anyOf": [{"enum": ["a", "b"]}, {"type": "null"}]}
    baseline = baseline_of(object_of(tier=tier, flag={"type": "boolean"}, tags=tags))
    answers = {
        "sampled": [
            {"tier": "a", "flag": True, "tags": ["x", "y"]},
            {"tier": None, "flag": True, "tags": []},
            {"tier": "a", "flag": False, "tags": ["y"]},
            None,
        ],
        "exact": [{"tier": {"probabilities": {"a": 0.7, "b": 0.3}, "valid_mass": 0.9, "exact": True}}],
    }
    cases = []
    for method, given in answers.items():
        cell = {"model": "m", "temperature": 1.0, "method": method, "variant": "baseline"}
        samples = SCHEMA_SAMPLES.frame(
            cell | {"prompt_id": "p", "sample": i, "valid": bool(answer), "answer": json.dumps(answer)}
            for i, answer in enumerate(given, 1)
        )
        frame = distributions_frame(SchemaCell(**cell, samples=len(given)), baseline, samples)
        cases.append({"schema_distributions": frame})
    return cases
