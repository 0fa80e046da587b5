"""A scorer and an experiment, each from one file outside the package."""

import re
import shutil
from pathlib import Path

import dagster as dg
import pytest

from driftbench_assets import InputError, Turn, bundled, load_study
from driftbench_assets.experiments.erosion.scoring.scorer import UsersScorer
from driftbench_assets.orchestration.definitions import build_definitions

HERE = Path(__file__).parent


def test_a_scorer_from_one_file_gets_its_rows_beside_the_rules_and_the_margin(lab):
    file = Path(shutil.copy(HERE / "reply_length.py", lab.folder))
    rules = [{"name": "has_e", "must_contain": ["e"]}]
    lab.with_erosion(scorers=["reply_length.py:ReplyLength"], rules=rules).cli("lock")
    lab.cli("run")
    joined = "FROM erosion_scores s JOIN {} USING (arm, session, turn) WHERE score = ?"
    lengths = lab.rows(f"SELECT value, reply {joined.format('erosion_turns')}", "reply_length")
    assert len(lengths) == 12 and all(value == len(reply.split()) for value, reply in lengths)
    margins = lab.rows(f"SELECT value, margin {joined.format('erosion_margins')}", "margin:minilm")
    assert len(margins) == 12 and all(value == pytest.approx(margin) for value, margin in margins)
    assert (
        lab.column(f"SELECT value = complies::INT {joined.format('erosion_rule_checks')}", "has_e")
        == [True] * 12
    )
    file.write_text(file.read_text().replace(".split()", ""))
    assert "erosion.scorers.reply_length" in lab.cli("plan", expect=3).err
    stale = {node.asset for node, state in lab.states().items() if not state.fresh}
    assert "erosion_own_scores" in stale and not stale & {"erosion_turns", "erosion_margins"}


def test_the_manual_shows_the_scorer_that_is_tested():
    assert (HERE / "reply_length.py").read_text() in (bundled.ROOT / "docs/how-to/rules.md").read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", r"failed on chat 'c', turn 2. .*own.py, line 4: ZeroDivisionError"),
        ("'long'", "gave 'long' on chat 'c', turn 2. Return a finite number or None"),
        ("float('nan')", "gave nan"),
    ],
)
def test_a_scorers_fault_names_the_scorer_and_the_turn(tmp_path, body, message):
    code = "import driftbench_assets as d\nclass Own(d.Scorer):\n  name = 'own'\n  score_turn = lambda *_: "
    (tmp_path / "own.py").write_text(code + body)
    with pytest.raises(InputError, match=f"`own` {message}"):
        UsersScorer(tmp_path / "own.py:Own").score([Turn("Hi.", "Hello?", 2, "chat 'c'")])


def test_an_experiment_from_one_file_is_planned_locked_run_published_and_compared(lab):
    shutil.copy(HERE / "echo.py", lab.folder)
    lab.study["models"]["b"] = lab.model(id="deaf")
    lab.study |= {
        "experiments": ["echo.py:Echo"],
        "echo": {"models": ["a", "b"], "words": list("0123456789ABCDEF")},
    }
    lab.server.reply = lambda seen: "what?" if seen.model == "deaf" else seen.messages[-1][1]
    study = load_study(lab.save().file)
    assert study.plan().calls == 32 and "Locked in" in study.lock()
    assert "  16 words came back." in study.run().lines
    assert study.sql("SELECT model, sum(repeated)::INT FROM echoes GROUP BY 1 ORDER BY 1").rows() == [
        ("a", 16),
        ("b", 0),
    ]
    assert study.compare("a", "b").verdict == "regressed" and study.run().new_calls == 0
    definitions = build_definitions(lab.project())
    dg.Definitions.validate_loadable(definitions)
    assert definitions.resolve_job_def("ask_for_echoes").asset_layer.executable_asset_keys == {
        dg.AssetKey("echoes")
    }
    lab.study["echo"]["words"].append("G")
    assert "echo.settings" in lab.cli("run", expect=3).err


def test_no_shared_floor_names_an_experiment():
    package = bundled.ROOT / "driftbench_assets"
    floors = [path for path in package.glob("*/**/*.py") if not {"experiments", "cli"} & set(path.parts)]
    named = re.compile(r"erosion|schema_(samples|results|variants|verdicts|labels)|SchemaCell", re.IGNORECASE)
    assert floors and [path.name for path in floors if named.search(path.read_text())] == []
