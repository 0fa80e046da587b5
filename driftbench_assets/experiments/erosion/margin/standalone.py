"""The statistics of a table of margins or of rule grades that was made elsewhere."""

from pathlib import Path

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.margin import contrasts, evidence, primary
from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Design
from driftbench_assets.experiments.erosion.margin.grade_file import GRADE_COLUMNS, read_grades
from driftbench_assets.experiments.erosion.margin.margin_file import read_margins
from driftbench_assets.experiments.erosion.margin.tables import EROSION_RESULTS
from driftbench_assets.experiments.erosion.verdicts.answers import Measured, score_verdicts
from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_VERDICTS
from driftbench_assets.inputs.tables import MissingColumnsError

_KEY = ("arm", "session", "turn")


def _check_settings(alpha: float, equivalence: float) -> None:
    if not 0 < alpha < 0.5:
        raise InputError(f"alpha is {alpha}; give a value above 0 and below 0.5.")
    if not 0 < equivalence < float("inf"):
        raise InputError(f"The equivalence bound is {equivalence}; give a positive number.")


def analyze_margins(
    frame: pl.DataFrame, alpha: float = 0.05, equivalence: float = 0.01, paired: bool = False
) -> pl.DataFrame:
    """Rows of `erosion_results` for a frame of arm, session, turn and margin. Sessions may be text."""
    _check_settings(alpha, equivalence)
    # Any temperature marks the chats as scripted. The cohort's labels are cleared below.
    cohort = Cohort("", 0.0, "", True, Design(alpha, equivalence, paired, 0, None), _checked(frame))
    frames = [analysis.run(cohort)[EROSION_RESULTS.name] for analysis in (primary, contrasts, evidence)]
    return EROSION_RESULTS.conform(
        pl.concat(frames).with_columns(model=None, temperature=None, embedder=None)
    )


def _checked(frame: pl.DataFrame) -> pl.DataFrame:
    if missing := [name for name in (*_KEY, "margin") if name not in frame.columns]:
        raise InputError(
            f"The table has no column {', '.join(missing)}; it needs arm, session, turn, margin."
        )
    if frame.is_empty():
        raise InputError("The table has no rows; give one row per reply.")
    for name in _KEY:
        if frame[name].has_nulls():
            raise InputError(f"A row has no {name}; only the margin may be left empty.")
    turn, margin = (frame[name].cast(pl.Float64, strict=False) for name in ("turn", "margin"))
    if (bad := ~((turn == turn.round()) & (turn.abs() < 1e9)).fill_null(False)).any():
        raise InputError(f"The turn {frame['turn'].filter(bad)[0]!r} is not a whole number below a billion.")
    if (bad := (margin.is_null() & frame["margin"].is_not_null()) | (margin.fill_nan(0).abs() > 1e9)).any():
        raise InputError(f"{frame['margin'].filter(bad)[0]!r} is not a margin; correct it or leave it empty.")
    typed = frame.select(pl.col("arm").cast(pl.String), "session", turn=turn.cast(pl.Int64), margin=margin)
    repeated = typed.filter(typed.select(_KEY).is_duplicated())
    if not repeated.is_empty():
        arm, session, number, _ = repeated.row(0)
        raise InputError(
            f"Arm {arm!r}, session {session!r}, turn {number} occurs more than once. "
            "Give one row per reply, from one model, temperature and embedder."
        )
    return typed


def analyze_grades(
    frame: pl.DataFrame, alpha: float = 0.05, equivalence: float = 0.05, paired: bool = False
) -> pl.DataFrame:
    """Rows of `erosion_score_verdicts` for a frame as `read_grades` gives it."""
    _check_settings(alpha, equivalence)
    if equivalence >= 1:
        raise InputError(f"The equivalence bound is {equivalence:g}; for rules give a share, such as 0.05.")
    scores = [Measured(name, equivalence) for name in frame["score"].unique(maintain_order=True)]
    shared = {"source": "turns", "role": "exploratory", "scope": "observational"}
    rows = (row | shared for row in score_verdicts(frame, scores, alpha, paired)[0])
    return EROSION_SCORE_VERDICTS.conform(EROSION_SCORE_VERDICTS.frame(rows))


def analyze_file(file: Path, alpha: float, equivalence: float | None, paired: bool) -> pl.DataFrame:
    """The header tells grades from margins. One that is neither gets the message of the nearer."""
    try:
        margins = read_margins(file)
    except MissingColumnsError as not_margins:
        try:
            grades = read_grades(file)
        except MissingColumnsError as not_grades:
            if not_margins.missing == not_grades.missing:
                other = f"For the grades of rules, it must name {', '.join(GRADE_COLUMNS)}."
                raise InputError(f"{not_margins} {other}") from None
            raise min(not_margins, not_grades, key=lambda error: error.missing) from None
        return analyze_grades(grades, alpha, 0.05 if equivalence is None else equivalence, paired)
    return analyze_margins(margins, alpha, 0.01 if equivalence is None else equivalence, paired)
