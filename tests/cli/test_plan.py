import pytest


@pytest.mark.parametrize(
    ("prompts", "run", "warning"),
    [
        (10, {"samples": 5}, None),
        (10, {"samples": 2, "temperature": 0.0}, None),
        (9, {"samples": 4}, "cannot reach `no_effect`, which takes at least 10 prompts and 5 samples"),
        (10, {"samples": 1}, "has no test of wording"),
    ],
)
def test_plan_says_which_schema_verdicts_are_out_of_reach(lab, prompts, run, warning):
    rows = "".join(f"{n},Message {n},high\n" for n in range(prompts))
    (lab.folder / "prompts.csv").write_text("id,text,urgncy\n" + rows)
    lab.with_schema().study["schema"]["runs"][0] |= run
    out = " ".join(lab.cli("plan").out.split())
    assert f"~sampled {prompts} {run['samples']}" in out
    assert warning in out if warning else "Warning" not in out
    has_power = warning is None and run.get("temperature") != 0
    assert f"{run['samples']} {'about 0.' if has_power else 'unknown'}" in out
    assert "`urgncy`" in out and "Did you mean `urgency`?" in out
