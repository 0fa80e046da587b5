"""The generated files and what each should hold. A test checks that the committed ones are current."""

import json
from pathlib import Path

from driftbench_assets import bundled
from driftbench_assets.cli.manual.study_keys import key_reference
from driftbench_assets.cli.manual.study_schema import study_schema
from driftbench_assets.cli.manual.tables import data_dictionary
from driftbench_assets.study.starter import EDITOR_SCHEMA


def generated_files() -> dict[Path, str]:
    schema = study_schema()
    return {
        bundled.ROOT / "docs/reference/tables.md": data_dictionary(),
        bundled.ROOT / "docs/reference/study-file.md": key_reference(schema),
        bundled.DATA / EDITOR_SCHEMA: json.dumps(schema, indent=2, ensure_ascii=False) + "\n",
    }
