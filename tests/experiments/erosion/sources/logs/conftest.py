import json

import pytest

from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts


@pytest.fixture
def read(save):
    def read(values, **fields):
        return read_transcripts(save("log.jsonl", "\n".join(map(json.dumps, values))), LogFields(**fields))

    return read
