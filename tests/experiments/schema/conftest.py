import pytest

from driftbench_assets.bundled import DATA
from driftbench_assets.experiments.schema.prompts import load_prompts
from driftbench_assets.experiments.schema.settings import Telco
from driftbench_assets.experiments.schema.variants.sources import load_variants
from tests.support.schema_studies import schema_spec


@pytest.fixture(scope="session")
def retention_spec():
    return schema_spec(
        DATA / "schema/retention.py:RetentionRisk",
        variants=["names_only", "vacuous", "reordered"],
        custom={"misleading": DATA / "schema/retention.py:RetentionOffer"},
        telco=Telco(path=DATA / "schema/synthetic_customers.csv", customers=12),
    )


@pytest.fixture(scope="session")
def retention(retention_spec):
    return load_variants(retention_spec)


@pytest.fixture(scope="session")
def customers(retention_spec, retention, tmp_path_factory):
    return load_prompts(retention_spec, retention["baseline"], 1, tmp_path_factory.mktemp("downloads"), True)
