"""`driftbench compare`."""

import sys
from pathlib import Path

from driftbench_assets.cli.printing import FormatName, print_frame
from driftbench_assets.report.text_tables import printable
from driftbench_assets.study.loading import open_project
from driftbench_assets.workflow.compare import compare_models, compared_cells
from driftbench_assets.workflow.fresh_tables import FreshTables
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.graph import build_graph
from driftbench_assets.workflow.workspace import Workspace


def show_comparison(
    study: str | None, warehouse: Path | None, base: str, new: str, output: FormatName
) -> int:
    with Workspace(open_project(study, warehouse)) as workspace:
        workspace.preregistration.enforce()
        cells = compared_cells(workspace.study, base, new)
        tables = FreshTables(Survey(workspace, build_graph(workspace.study)), cells)
        comparison = compare_models(workspace.study, tables, base, new)
    print_frame(comparison.rows, output)
    print(f"\n{printable(comparison.summary)}", file=sys.stderr if output in ("json", "csv") else sys.stdout)
    return comparison.exit_code
