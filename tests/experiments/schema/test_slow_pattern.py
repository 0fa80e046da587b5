import pytest

from driftbench_assets import pattern_search
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.sampling import validator_for
from tests.support.schema_studies import object_of


def test_a_pattern_that_stalls_is_stopped_and_named(monkeypatch):
    validator = validator_for(object_of(note={"pattern": r"^(\w+\s?)+$"}))
    assert [validator.is_valid({"note": note}) for note in ("two words", "two!", 2)] == [True, False, True]
    monkeypatch.setattr(pattern_search, "SECONDS_PER_TEXT", 0.5)
    with pytest.raises(InputError, match=r"schema's pattern .* took more than .* 'The customer"):
        validator.is_valid({"note": "The customer has asked twice about leaving before the contract ends."})
