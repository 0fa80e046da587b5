from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.replay import renamed_models
from driftbench_assets.study.settings import StudySettings
from tests.llm.calling import ask, calls, model_at, study_at
from tests.support.stand_in import StandIn


def test_only_the_same_model_and_requests_under_a_dropped_name_are_a_renaming(tmp_path):
    with StandIn() as server:
        ask(study_at(server.url), tmp_path / "ledger", calls(3))
    model = model_at(server.url)

    def warnings(models, **request):
        with Ledger(str(tmp_path / "ledger")) as ledger:
            return renamed_models(
                StudySettings(name="s", models=models), ledger, calls(3, model="new", **request)
            )

    (warning,) = warnings({"new": model})
    assert "'new'" in warning and "3 recorded" in warning and "name the model 'm' again" in warning
    assert warnings({"new": model, "m": model}) == []
    assert warnings({"new": model_at(server.url, id="gpt-4o")}) == []
    assert warnings({"new": model}, temperature=0.9) == []
