import os

import pytest

from tests.support.lab import Lab
from tests.support.stand_in import StandIn

_OUTSIDE_SETTINGS = ("DRIFTBENCH_", "DAGSTER_HOME", "ANTHROPIC_", "OPENAI_", "OLLAMA_HOST")

for name in [name for name in os.environ if name.startswith(_OUTSIDE_SETTINGS)]:
    del os.environ[name]
# Two test workers share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every program, so there a test may not skip for want of one."""
    report = yield
    if os.environ.get("CI") and report.skipped and "is not installed" in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def lab(tmp_path, server):
    return Lab(tmp_path / "study", server)
