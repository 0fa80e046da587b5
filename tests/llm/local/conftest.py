import pytest

from tests.llm.local.models import save_tiny


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random model: quick, sensitive to every token before, and with no idea what JSON is."""
    return save_tiny(tmp_path_factory.mktemp("tiny"), num_key_value_heads=2)
