import polars as pl
import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.margin.standalone import read_margins


def test_a_spreadsheets_table(save):
    text = "Study 1\nArm;Session;Turn;Margin\n"
    text += " Control. ;007;1,0;−0,125\nｃｏｎｔｒｏｌ;007;2;NA\nCONTROL;8.0;1;1\n"
    frame = read_margins(save("m.csv", text))
    assert frame.rows() == [
        ("control", "007", 1, -0.125),
        ("control", "007", 2, None),
        ("control", "8", 1, 1),
    ]
    assert frame.schema == {"arm": pl.String, "session": pl.String, "turn": pl.Int64, "margin": pl.Float64}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Control,1,1,0.2,m", "line 3: .* also on line 2"),
        ("control,1,2,inf,m", "line 3: margin is 'inf'"),
        ('control,1,2,"1,234",m', "line 3: .* reads as 1234"),
        ("control,1,2.5,0,m", "line 3: turn is '2.5'"),
        ("control,,2,0,m", "line 3: session is empty"),
        ("control,NA,2,0,m", "line 3: session is 'NA'"),
        ("control,01,2,0,m", "line 3: session '01' is written '1'"),
        ("Total,1,1,0.1,", "line 3: 'total' looks like a summary"),
        ("control,2,1,0,other", r"several values of embedder \(m, other\)"),
    ],
)
def test_faults_are_named(save, row, cause):
    with pytest.raises(InputError, match=cause):
        read_margins(save("m.csv", f"arm,session,turn,margin,embedder\ncontrol,1,1,0.1,m\n{row}\n"))
